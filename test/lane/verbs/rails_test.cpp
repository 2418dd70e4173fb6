// Joins on fake networks: the trial, the pairing of rails, what a connection asks for, and outages.

#include <set>

#include "lane/verbs/verbs_lane.hpp"
#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/deadline.hpp"
#include "support/fake_hosts.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;
using PortList = std::vector<FakeFabric::Device>;
using PortPairs = std::set<std::string>;

// Hosts with the given ports, and default settings unless `variables` has others.
struct Site : FakeFabric {
  static constexpr std::size_t kLong = 150000;

  ~Site() {
    ranks.reset();
    CHECK(misuses == std::vector<std::string>());
    CHECK(live_objects() == 0);
  }

  // With several ranks to a host, the first half are bound to the first socket of a DGX.
  void start(Rank hosts, const std::function<PortList(int host)>& ports_of, Rank per_host = 1) {
    Rank current = 0;
    verbs::Options options;
    const auto prepare = [&](Rank rank, Settings& settings, FakePlatform& platform) {
      platform.variables = variables;
      settings = read_settings(platform);
      settings.host_id = std::to_string(rank / per_host);
      options = settings.verbs;
      current = rank;
    };
    const auto equip = [&](Cluster::Node& node) {
      verbs::Placement placement{.turn = current % per_host};
      const std::array core{static_cast<unsigned>(placement.turn * 32 / per_host)};
      if (per_host > 1) {
        placement.distance = [&](const std::string& name) { return dgx.distance(name, core); };
      }
      return std::make_unique<verbs::VerbsLane>(
          make_verbs(ports_of(static_cast<int>(current / per_host))), options,
          verbs::VerbsLane::Surroundings{&node.platform, &node.tracer, &node.stable,
                                         [] { return nullptr; },
                                         Envelope::for_lane(LaneKind::verbs).header(), placement});
    };
    ranks.emplace(hosts * per_host, prepare, 1, equip);
  }

  // The pairs of ports that carry a sum between two ranks.
  PortPairs pairs_between(Rank a, Rank b) {
    const std::vector<Group*> pair = ranks->join({a, b});
    bytes_between.clear();
    for (const Sum* sum :
         {&ranks->start_sum(a, *pair[0], kLong), &ranks->start_sum(b, *pair[1], kLong)}) {
      ranks->await(*sum);
      REQUIRE(sum->is_right(2));
    }
    PortPairs pairs;
    for (const auto& [ends, bytes] : bytes_between) {
      const auto [low, high] = std::minmax(ends.first, ends.second);
      pairs.insert(low.substr(5) + "-" + high.substr(5));
    }
    return pairs;
  }

  std::size_t trial_ends() const {
    return static_cast<std::size_t>(std::ranges::count_if(paths, &Path::is_trial));
  }
  std::uint64_t failures() {
    std::uint64_t count = 0;
    for (Rank rank = 0; rank < ranks->size(); ++rank) {
      count += (*ranks)[rank].engine->lanes()[LaneKind::verbs].counters().failures;
    }
    return count;
  }
  std::vector<std::string> warnings() {
    std::vector<std::string> all;
    for (Rank rank = 0; rank < ranks->size(); ++rank) {
      for (const std::string& text : (*ranks)[rank].platform.warnings) all.push_back(text);
    }
    return all;
  }
  // The group works, but not on verbs. Gives the one line that says why.
  std::string why_it_falls_back() {
    const std::vector<Group*> groups = ranks->join();
    for (const Group* group : groups) CHECK(group->lanes().remote == LaneKind::peer);
    CHECK(ranks->sum_is_right(groups, 5000));
    REQUIRE(warnings().size() == 1);
    return warnings().front();
  }

  Time now() { return (*ranks)[0].platform.time; }
  void pass(Duration time) {
    for (Rank rank = 0; rank < ranks->size(); ++rank) (*ranks)[rank].platform.time += time;
  }
  // How long it takes, by a clock that runs much faster than the polls.
  Duration time_until(const std::function<bool()>& is_done) {
    const Time began = now();
    poll_until(
        [&] {
          ranks->progress(20);
          pass(20ms);
        },
        is_done);
    return now() - began;
  }

  Environment variables;
  DgxSysfs dgx;
  std::optional<Cluster> ranks;
};

PortList one_infiniband_port(int host) {
  return {infiniband_port(host, 0)};
}

PortList two_subnets(int host) {
  return {infiniband_port(host, 0, 1), infiniband_port(host, 1, 2)};
}

TEST_CASE_METHOD(Site, "a join makes two trial connections a rank, and none for known peers",
                 "[rails]") {
  start(24, one_infiniband_port);
  CHECK(ranks->join().front()->lanes().remote == LaneKind::verbs);
  CHECK(trial_ends() == 2UL * 24);
  CHECK(queue_pairs() == 0);
  CHECK(writable_bytes() == 0);
  CHECK(pairs_between(3, 17) == PortPairs{"0-0"});
  ranks->join();
  CHECK(trial_ends() == 2UL * 24);
  CHECK(warnings().empty());
}

TEST_CASE_METHOD(Site, "when one host is not reached, the whole group soon takes the next lane",
                 "[rails]") {
  start(5, [](int host) {
    return PortList{roce_port(host, 0, fmt::format("10.0.0.{}", host + 1), host == 3 ? 1 : 0)};
  });
  CHECK(why_it_falls_back() ==
        "verbs failed on rank 0 (trial writes find no path from mlx5_0:1 at 10.0.0.1 to rank 3 at "
        "10.0.0.4), so the group will not use it");
  for (const Path& path : paths) {
    CHECK((path.attr.retry_cnt + 1) * Duration(4096L << path.attr.timeout) < 1s);
  }

  const std::size_t tried = trial_ends();
  CHECK(pairs_between(2, 4) == PortPairs{"0-0"});
  CHECK(ranks->join().front()->lanes().remote == LaneKind::peer);
  CHECK(trial_ends() == tried);
  pass(2min);
  ranks->join();
  CHECK(trial_ends() > tried);
}

TEST_CASE_METHOD(Site, "hosts that lay between dead ones still use verbs with each other",
                 "[rails]") {
  start(4, [](int host) {
    return PortList{roce_port(host, 0, fmt::format("10.0.0.{}", host + 1), host % 2 * host)};
  });
  why_it_falls_back();
  CHECK(pairs_between(0, 2) == PortPairs{"0-0"});
}

TEST_CASE_METHOD(Site, "two halves of a group that each work are not taken for one network",
                 "[rails]") {
  start(6, [](int host) {
    PortList ports = one_infiniband_port(host);
    ports[0].network = host / 3;
    return ports;
  });
  CHECK_THAT(why_it_falls_back(), contains("no path from mlx5_0:1 at fe80::1 to rank 3"));
}

TEST_CASE_METHOD(Site, "with no other lane, the join fails and says why", "[rails]") {
  variables["FI_SHARP_LANES"] = "verbs";
  start(2, one_infiniband_port);
  drops_everything = true;
  CHECK_THROWS_WITH(ranks->join(), contains("trial writes find no path"));
}

TEST_CASE_METHOD(Site, "rails are paired by what they reach, however they are cabled", "[rails]") {
  const bool have_own_prefixes = GENERATE(true, false);
  lost_ack_odds = GENERATE(0U, 5U);  // The counts of what has arrived are by rail too.
  start(5, [&](int host) {
    PortList ports;
    for (const int number : {0, 1}) {
      const int network = host == 2 ? 1 - number : number;
      ports.push_back(infiniband_port(host, number, have_own_prefixes ? network : 0));
      ports.back().network = network;
    }
    return ports;
  });
  const std::vector<Group*> groups = ranks->join();
  CHECK(pairs_between(0, 2) == PortPairs{"0-1"});
  CHECK(bytes_between.size() == 2);
  CHECK(pairs_between(1, 3) == PortPairs{"0-0", "1-1"});
  bytes_written.clear();
  CHECK(ranks->sum_is_right(groups, 5 * kLong));
  CHECK(bytes_written["mlx5_0"] + bytes_written["mlx5_1"] == 5 * kLong * 4 * 8);
  CHECK((failures() == 0) == (lost_ack_odds == 0));
}

TEST_CASE_METHOD(Site, "a port that is down or dead on some hosts is left out only there",
                 "[rails]") {
  const bool says_so = GENERATE(true, false);
  start(8, [&](int host) {
    PortList ports = two_subnets(host);
    if (host % 4 == 1 && says_so) ports[0].state = IBV_PORT_DOWN;
    if (host % 4 == 1) ports[0].network = 100 + host;
    return ports;
  });
  ranks->join();
  CHECK(pairs_between(1, 3) == PortPairs{"1-1"});
  CHECK(pairs_between(1, 5) == PortPairs{"1-1"});
  CHECK(pairs_between(0, 3) == PortPairs{"0-0", "1-1"});
  CHECK(failures() == 0);
}

TEST_CASE_METHOD(Site, "routed RoCE works although no two ports share an IP subnet", "[rails]") {
  const bool has_planes = GENERATE(false, true);
  start(4, [&](int host) {
    PortList ports;
    for (const int number : {0, 1, 2, 3}) {
      ports.push_back(roce_port(host, number, fmt::format("10.{}.{}.1", number, host),
                                has_planes ? number : 0));
    }
    return ports;
  });
  int lookups_in_vain = 0;
  look_up = [&](const Device& from, const ibv_gid& to) {
    if (!has_planes || from.network == to.raw[13]) return 0;
    (*ranks)[static_cast<Rank>(from.host)].platform.time += 1s;
    ++lookups_in_vain;
    return ETIMEDOUT;
  };
  ranks->join();
  CHECK(pairs_between(0, 2) == PortPairs{"0-0", "1-1", "2-2", "3-3"});
  CHECK(lookups_in_vain == (has_planes ? 4 : 0));
}

TEST_CASE_METHOD(Site, "RoCE rails that are cabled crosswise are both found", "[rails]") {
  start(2, [](int host) {
    PortList ports;
    for (const int number : {0, 1}) {
      const int network = number ^ host;
      ports.push_back(
          roce_port(host, number, fmt::format("10.{}.0.{}", network, host + 1), network));
    }
    return ports;
  });
  look_up = [&](const Device& from, const ibv_gid& to) {
    if (from.network == to.raw[13]) return 0;
    (*ranks)[static_cast<Rank>(from.host)].platform.time += 1s;
    return ETIMEDOUT;
  };
  CHECK(pairs_between(0, 1) == PortPairs{"0-1"});
  CHECK(bytes_between.size() == 2);
}

TEST_CASE_METHOD(Site, "on DGX hosts, ranks of different sockets each use their near ports",
                 "[rails]") {
  start(2, [](int host) { return dgx_ports(host); }, 2);
  ranks->join();
  CHECK(pairs_between(0, 2) == PortPairs{"0-0", "3-3", "4-4", "5-5"});
  CHECK(pairs_between(1, 3) == PortPairs{"6-6", "9-9", "10-10", "11-11"});
  bytes_written.clear();
  CHECK(pairs_between(0, 3).size() == 4);
  CHECK(bytes_written.size() == 8);
}

TEST_CASE_METHOD(Site, "on DGX hosts whose rails are separate, any two ranks find one", "[rails]") {
  start(
      3,
      [](int host) {
        PortList ports = dgx_ports(host, true);
        if (host == 1) ports[11 - 4].state = IBV_PORT_DOWN;
        if (host == 2) {  // An adapter without a cable.
          ports.push_back(ports.front());
          ports.back().name = ports.back().adapter = "mlx5_12";
          ports.back().state = IBV_PORT_DOWN;
        }
        return ports;
      },
      4);
  REQUIRE(ranks->join().front()->lanes().remote == LaneKind::verbs);
  for (Rank peer = 4; peer < 12; ++peer) CHECK_FALSE(pairs_between(peer % 3, peer).empty());
  CHECK(pairs_between(0, 8) == PortPairs{"3-3", "4-4", "5-5"});
  CHECK(failures() == 0);
}

TEST_CASE_METHOD(Site, "a peer that is slow at any point of the trial does not fail it",
                 "[rails]") {
  start(3, one_infiniband_port);
  clock = [&] { return now(); };
  std::array<Outcome, 3> joined;
  std::vector<Group*> groups;
  for (const Rank rank : {0U, 1U, 2U}) {
    groups.push_back(&ranks->start_join(rank, {0, 1, 2}, joined[rank]));
  }
  while (!std::ranges::all_of(joined, &Outcome::done)) {
    (*ranks)[1].stopped = true;
    ranks->progress(40);
    pass(20s);
    ranks->progress(10);
    (*ranks)[1].engine->progress();
  }
  CHECK(trial_ends() == 6);
  for (const Group* group : groups) CHECK(group->lanes().remote == LaneKind::verbs);
}

TEST_CASE_METHOD(Site, "a peer that dies during the trial fails the join, and is named",
                 "[rails]") {
  start(3, one_infiniband_port);
  std::array<Outcome, 3> joined;
  for (const Rank rank : {0U, 1U, 2U}) ranks->start_join(rank, {0, 1, 2}, joined[rank]);
  const std::size_t ends = GENERATE(1U, 3U, 5U);
  while (trial_ends() < ends) ranks->progress();
  (*ranks)[1].stopped = true;
  (*ranks)[1].engine.reset();
  paths.clear();
  time_until([&] { return joined[0].done && joined[2].done; });
  for (const Rank rank : {0U, 2U}) CHECK_THAT(joined[rank].text, contains("rank 1 has died"));
}

TEST_CASE_METHOD(Site, "the first partition with full membership is used, or the one named",
                 "[rails]") {
  const auto [named, index] =
      GENERATE(table<std::string, int>({{"", 2}, {"0x0002", 3}, {"8002", 3}}));
  variables["FI_SHARP_VERBS_PKEY"] = named;
  start(2, [](int host) {
    PortList ports = one_infiniband_port(host);
    ports[0].pkeys = {0x7fff, 0x8000, 0x8001, 0x8002};
    return ports;
  });
  CHECK(pairs_between(0, 1) == PortPairs{"0-0"});
  CHECK(paths.back().attr.pkey_index == index);
}

TEST_CASE_METHOD(Site, "members whose partitions keep them apart are told so", "[rails]") {
  const bool are_limited = GENERATE(true, false);
  start(2, [&](int host) {
    PortList ports = one_infiniband_port(host);
    ports[0].pkeys = {static_cast<std::uint16_t>(are_limited ? 0x7fff : 0x8001 + host)};
    return ports;
  });
  CHECK_THAT(why_it_falls_back(), contains(are_limited ? "both limited members of partition 0x7fff"
                                                       : "in partition 0x1 and rank 1 in 0x2"));
}

TEST_CASE_METHOD(Site, "packets have a GRH only between InfiniBand subnets", "[rails]") {
  start(3, [](int host) {
    PortList ports{infiniband_port(host, 0, host / 2)};
    ports[0].network = 0;
    if (host == 2) ports[0].gids[0].second = "fec0:0:c001:1::3";
    return ports;
  });
  CHECK(pairs_between(0, 1) == PortPairs{"0-0"});
  for (const Path& path : paths) CHECK(path.attr.ah_attr.is_global == 0);
  paths.clear();
  CHECK(pairs_between(0, 2) == PortPairs{"0-0"});
  for (const Path& path : paths) {
    CHECK(path.attr.ah_attr.is_global == 1);
    CHECK(path.attr.ah_attr.grh.hop_limit > 1);
    CHECK(path.attr.ah_attr.dlid == (path.from->host == 0 ? 0xc001 : 1));
  }
}

TEST_CASE_METHOD(Site, "connections have the defaults of the field, or what is set", "[rails]") {
  const bool is_set = GENERATE(false, true);
  if (is_set) {
    variables = {{"FI_SHARP_VERBS_SL", "3"},
                 {"FI_SHARP_VERBS_TRAFFIC_CLASS", "0"},
                 {"FI_SHARP_VERBS_TIMEOUT", "22"},
                 {"FI_SHARP_VERBS_RETRIES", "2"},
                 {"FI_SHARP_VERBS_RELAXED_ORDERING", "no"}};
  }
  start(2,
        [](int host) { return PortList{roce_port(host, 0, fmt::format("10.0.0.{}", host + 1))}; });
  CHECK(pairs_between(0, 1) == PortPairs{"0-0"});
  for (const Path& path : paths) {
    CHECK(path.attr.ah_attr.sl == (is_set ? 3 : 0));
    CHECK(path.attr.ah_attr.grh.traffic_class == (is_set ? 0 : 106));
  }
  CHECK(paths.back().attr.timeout == (is_set ? 22 : 19));
  CHECK(paths.back().attr.retry_cnt == (is_set ? 2 : 7));
  CHECK((relaxed_registrations == 0) == is_set);
}

TEST_CASE_METHOD(Site, "a queue pair that cannot be reset is made anew", "[rails]") {
  variables["FI_SHARP_MAX_CONNECTIONS"] = "2";
  start(5, [](int host) {
    PortList ports = one_infiniband_port(host);
    ports[0].reuses_queue_pairs = false;
    return ports;
  });
  for (const Rank peer : {1U, 2U, 3U, 4U}) CHECK(pairs_between(0, peer) == PortPairs{"0-0"});
  CHECK((*ranks)[0].engine->lanes()[LaneKind::verbs].counters().evictions == 2);
  CHECK(failures() == 0);
}

// A sum between two ranks, for which the link of the second is down.
struct Outage : Site {
  void begin(std::uint32_t vendor, bool is_connected) {
    start(2, [&](int host) {
      PortList ports{roce_port(host, 0, fmt::format("10.0.0.{}", host + 1))};
      ports[0].vendor = vendor;
      return ports;
    });
    const std::vector<Group*> groups = ranks->join();
    if (is_connected) REQUIRE(ranks->sum_is_right(groups, kLong));
    clock = [this] { return now(); };
    is_unplugged = [this](const Device& port) { return port.host == 1 && is_down; };
    look_up = [this](const Device&, const ibv_gid&) { return is_down ? ETIMEDOUT : 0; };
    for (const Rank rank : {0U, 1U}) sums[rank] = &ranks->start_sum(rank, *groups[rank], kLong);
  }

  bool is_down = true;
  std::array<const Sum*, 2> sums{};
};

TEST_CASE_METHOD(Outage, "a link that is down for 10 seconds does not end a group", "[rails]") {
  const std::uint32_t vendor = GENERATE(0x02c9U, 0xffffffU);
  begin(vendor, GENERATE(true, false));
  const Time mended = now() + 10s;
  time_until([&] { return now() > mended; });
  CHECK_FALSE((sums[0]->done || sums[1]->done));
  is_down = false;
  time_until([&] { return sums[0]->done && sums[1]->done; });
  CHECK((sums[0]->is_right(2) && sums[1]->is_right(2)));
  CHECK(failures() < 100);
}

TEST_CASE_METHOD(Outage, "a GID may come back from an outage at another index", "[rails]") {
  begin(0xffffff, false);
  std::optional<std::pair<ibv_gid_type, std::string>> gid;
  on_gid_query = [&](Device& port) {
    if (port.host != 1) return;
    if (!gid) gid = port.gids.at(paths.front().attr.ah_attr.grh.sgid_index);
    port.gids.clear();
    if (!is_down) port.gids[7] = *gid;
  };
  const Time mended = now() + 3s;
  time_until([&] { return now() > mended; });
  is_down = false;
  time_until([&] { return sums[0]->done && sums[1]->done; });
  CHECK((sums[0]->is_right(2) && sums[1]->is_right(2)));
  CHECK(std::ranges::any_of(
      paths, [](const Path& path) { return path.attr.ah_attr.grh.sgid_index == 7; }));
  on_gid_query = [](Device&) {};
}

TEST_CASE_METHOD(Outage, "a link that stays down ends it after FI_SHARP_CUTOFF", "[rails]") {
  variables["FI_SHARP_CUTOFF"] = "5s";
  begin(0xffffff, true);
  const Duration waited = time_until([&] { return sums[0]->done && sums[1]->done; });
  CHECK((waited > 5s && waited < 8s));
  for (const Sum* sum : sums) CHECK(sum->status == Status::unreachable);
}

TEST_CASE_METHOD(Outage, "Soft-RoCE is never asked to retry for ever", "[rails]") {
  begin(0xffffff, true);
  CHECK(paths.back().attr.retry_cnt == 6);
}

TEST_CASE_METHOD(Outage, "a peer that dies is reported without waiting for the retries",
                 "[rails]") {
  begin(0x02c9, true);
  ranks->progress(100);
  (*ranks)[1].stopped = true;
  (*ranks)[1].engine.reset();
  CHECK(time_until([&] { return sums[0]->done; }) < 8s);
  CHECK_THAT(sums[0]->text, contains("has died"));
}

}  // namespace
}  // namespace sharp::test
