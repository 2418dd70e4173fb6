// Which rails the doctor tries and whom it blames, on fabrics that no test machine has.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "tools/bench/doctor/schedule.hpp"
#include "tools/bench/doctor/text.hpp"
#include "tools/bench/doctor/verdict.hpp"

namespace sharp::bench::doctor::test {
namespace {

using Texts = std::vector<std::string>;
// Rails reach each other if they are on the same subnet. A negative one is a broken cable.
using SubnetOf = std::function<int(std::size_t host, const Rail& rail)>;

Examination cluster_of(std::size_t hosts, std::size_t ports) {
  Examination cluster;
  for (std::size_t rank = 0; rank < hosts; ++rank) {
    Host& host = cluster.hosts.emplace_back(Host{fmt::format("h{}", rank), rank, true});
    host.rails.push_back({"peer"});
    for (std::size_t port = 0; port < ports; ++port) {
      host.rails.push_back({"verbs", fmt::format("mlx5_{}:1", port)});
    }
  }
  return cluster;
}

int subnet_by_name(std::size_t /*host*/, const Rail& rail) {
  return rail.port.empty() ? 0 : rail.port[5] - '0';
}

// Returns the number of rounds.
std::size_t try_all(Examination& cluster, const SubnetOf& subnet_of, bool striped = false) {
  for (std::size_t rounds = 0;; ++rounds) {
    const std::vector<Trial> round = next_round(cluster.hosts, cluster.trials, striped);
    if (round.empty()) return rounds;
    std::set<std::size_t> busy;
    for (Trial trial : round) {
      busy.insert(trial.hosts.begin(), trial.hosts.end());
      const int subnet = subnet_of(trial.hosts[0], trial.rails[0]);
      const bool works = subnet >= 0 && subnet == subnet_of(trial.hosts[1], trial.rails[1]);
      trial.outcome = works ? Outcome{"", 3, trial.is_striped() ? 198e9 : 99e9} : Outcome{"lost"};
      cluster.trials.push_back(trial);
    }
    REQUIRE(busy.size() == 2 * round.size());
  }
}

Texts texts_of(const std::vector<Remark>& remarks) {
  Texts texts;
  for (const Remark& remark : remarks) {
    texts.push_back(fmt::format("{}: {}", fmt::join(remark.hosts, ","), remark.text));
  }
  return texts;
}

TEST_CASE("the doctor tries each rail once for each host, in rounds that do not grow", "[doctor]") {
  const std::size_t hosts = GENERATE(3UL, 32UL, 33UL);
  Examination cluster = cluster_of(hosts, 4);
  CHECK(try_all(cluster, subnet_by_name) <= 3UL * 5);
  CHECK(cluster.trials.size() == hosts * 5);
  CHECK(judge(cluster).problems.empty());
}

TEST_CASE("the doctor pairs ports that hosts name differently, or lack", "[doctor]") {
  Examination cluster = cluster_of(4, 4);
  SECTION("one host is cabled in reverse") {
    try_all(cluster, [](std::size_t host, const Rail& rail) {
      const int subnet = subnet_by_name(host, rail);
      return host == 2 && !rail.port.empty() ? 3 - subnet : subnet;
    });
  }
  SECTION("one host has a single port, on the only subnet") {
    cluster.hosts[2].rails.resize(2);
    try_all(cluster, [](std::size_t /*host*/, const Rail& /*rail*/) { return 0; });
  }
  CHECK(std::ranges::count_if(cluster.trials, &Trial::has_worked) == 4L * 5);
  CHECK(texts_of(judge(cluster).problems) == Texts{});
}

TEST_CASE("the doctor blames the host that has the fault, and not its neighbours", "[doctor]") {
  Examination cluster = cluster_of(6, 8);
  const auto break_on_h2 = [&](auto is_broken) {
    try_all(cluster, [&](std::size_t host, const Rail& rail) {
      return host == 2 && is_broken(rail) ? -1 : subnet_by_name(host, rail);
    });
    return judge(cluster);
  };
  const auto is_port_5 = [](const Rail& rail) { return rail.port == "mlx5_5:1"; };

  SECTION("a cable") {
    CHECK(texts_of(break_on_h2(is_port_5).problems) ==
          Texts{"2: mlx5_5:1 does not reach h3 or h1: lost"});
    CHECK(cluster.trials.size() <= 6UL * 9 + 2UL * 2 * kMostFailures);
  }
  SECTION("a cable that sharp does not use") {
    for (Host& host : cluster.hosts) host.rails[6].is_used = false;
    const Verdict verdict = break_on_h2(is_port_5);
    CHECK(verdict.problems.empty());
    CHECK(texts_of(verdict.warnings) ==
          Texts{"2: the unused port mlx5_5:1 does not reach h3 or h1: lost"});
  }
  SECTION("the network of the inner provider, without which no port is tried") {
    const Verdict verdict = break_on_h2([](const Rail& rail) { return rail.lane == "peer"; });
    CHECK(texts_of(verdict.problems) ==
          Texts{"2: the inner provider does not reach h3 or h1: lost"});
    CHECK(cluster.trials.size() == 4 * 9 + 2);
  }
  SECTION("no RDMA") {
    cluster.hosts[2].rails.resize(1);
    CHECK(texts_of(break_on_h2(is_port_5).problems) ==
          Texts{"2: the verbs lane is off, and on other hosts it is on"});
  }
}

TEST_CASE("the doctor advises only on figures that are off by more than a factor of two",
          "[doctor]") {
  Examination cluster = cluster_of(3, 2);
  try_all(cluster, subnet_by_name, true);
  cluster.agreement = {.lane = "verbs", .latency_us = 1.6, .bits_per_second = 390e9};
  CHECK(judge(cluster).advice.empty());
  cluster.agreement = {.lane = "verbs", .latency_us = 6.1, .bits_per_second = 98e9};
  CHECK(judge(cluster).advice ==
        Environment{{"FI_SHARP_LINK_LATENCY", "3us"}, {"FI_SHARP_LINK_RATE", "200gbit"}});
}

TEST_CASE("the doctor names hosts where sharp numbers the members of a trial", "[doctor]") {
  CHECK(name_members("on rank 0 of 2: each rank waits for rank 1, not rank 12", {"h7", "h8"}) ==
        "on h7: each rank waits for h8, not rank 12");
}

TEST_CASE("the doctor merges hosts whose addresses are of one subnet", "[doctor]") {
  Examination cluster = cluster_of(5, 0);
  for (Host& host : cluster.hosts) {
    const std::size_t subnet = host.rank == 3 ? 100 : 2;
    host.findings = {{"gid", fmt::format("mlx5_0:1 ::ffff:192.0.{}.{}", subnet, host.rank), ""},
                     {"gid", fmt::format("mlx5_1:1 fe80::a:b:c:{0}, LID {0}", host.rank), ""}};
  }
  CHECK_THAT(as_text(cluster, {}),
             sharp::test::contains("gid  all but h3  mlx5_0:1 ::ffff:192.0.2.*\n"
                                   "gid  all         mlx5_1:1 fe80::*, LID *\n"
                                   "gid  h3          mlx5_0:1 ::ffff:192.0.100.3\n"));
}

}  // namespace
}  // namespace sharp::bench::doctor::test
