// The verbs lane's pool with many peers, under real engines on fake devices.

#include <algorithm>
#include <cstring>
#include <deque>
#include <random>

#include "lane/verbs/fabric.hpp"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kLongPart = 8 * KiB + 8;

// A gather, scatter or alltoall of all ranks, whose root is rank 0.
class Movement {
 public:
  Movement(Cluster& ranks, const std::vector<Group*>& groups, Collective collective,
           std::size_t part)
      : ranks_(&ranks),
        groups_(groups),
        collective_(collective),
        part_(part),
        source_(part * ranks.size() + ranks.size()),
        members_(ranks.size()) {
    std::mt19937_64 random(part);
    for (std::byte& byte : source_) byte = static_cast<std::byte>(random());
    for (Rank rank = 0; Member & member : members_) {
      member.call = {
          {collective, DataType::uint8, ReduceOp::sum, 0, part}, nullptr, rank, ranks.size()};
      groups[rank++]->choose_plan(member.call, false);
    }
  }

  std::string algorithm(Rank rank = 0) const { return members_[rank].call.chosen->algorithm->name; }

  void start(Rank rank) {
    Member& member = members_[rank];
    member.outcome = {};
    member.output.assign(member.call.output_size, std::byte{});
    const Request request = member.call.bind(&source_[rank], member.output.data()).value();
    REQUIRE((*ranks_)[rank].engine->submit(*groups_[rank], request, &member.outcome, true));
  }

  void finish() {
    for (Rank rank = 0; const Member& member : members_) {
      ranks_->await(member.outcome);
      REQUIRE(member.outcome.text == "");
      const std::size_t offset = collective_ == Collective::gather ? 0 : rank * part_;
      bool is_right = true;
      for (std::size_t from = 0; from < member.output.size() / part_; ++from) {
        is_right &= std::memcmp(&member.output[from * part_], &source_[from + offset], part_) == 0;
      }
      REQUIRE(is_right);
      ++rank;
    }
  }

  // Returns the most connections that any rank has made for it.
  std::uint64_t run() {
    std::vector<std::uint64_t> before;
    for (Rank rank = 0; rank < ranks_->size(); ++rank) {
      before.push_back(VerbsFabric::counters(*ranks_, rank).connections);
    }
    for (Rank rank = 0; rank < ranks_->size(); ++rank) start(rank);
    finish();
    std::uint64_t most = 0;
    for (Rank rank = 0; rank < ranks_->size(); ++rank) {
      most = std::max(most, VerbsFabric::counters(*ranks_, rank).connections - before[rank]);
    }
    return most;
  }

 private:
  struct Member {
    PreparedCollective call;
    Outcome outcome;
    std::vector<std::byte> output;
  };

  Cluster* ranks_;
  std::vector<Group*> groups_;
  Collective collective_;
  std::size_t part_;
  std::vector<std::byte> source_;  // Each rank's input starts at its own number.
  std::deque<Member> members_;
};

struct ManyPeers : VerbsFabric {
  ~ManyPeers() { CHECK(misuses == std::vector<std::string>()); }

  void force_direct(Collective collective) {
    adjust = [collective](Rank, Settings& settings) {
      settings.algorithm_rules = {
          {.collective = collective, .algorithm = find_algorithm("direct", collective)}};
    };
  }
};

TEST_CASE_METHOD(ManyPeers, "with 128 remote ranks the second call makes no connection",
                 "[verbs][huge]") {
  lanes = Settings().lanes;
  // Long parts take the algorithms that need the most connections.
  const auto collectives = {Collective::gather, Collective::scatter, Collective::alltoall};
  adjust = [&](Rank, Settings& settings) {
    for (const Collective collective : collectives) {
      settings.algorithm_rules.push_back({.collective = collective,
                                          .min_bytes = kLongPart,
                                          .algorithm = find_algorithm("direct", collective)});
    }
  };
  runs_at_once = true;
  Cluster ranks = cluster(129);
  const std::vector<Group*> groups = ranks.join();
  for (const Collective collective : collectives) {
    for (const std::size_t part : {std::size_t{8}, kLongPart}) {
      CAPTURE(std::string(name(collective)), part);
      Movement movement(ranks, groups, collective, part);
      if (part == kLongPart) CHECK(movement.algorithm() == "direct");
      movement.run();
      CHECK(movement.run() == 0);
    }
  }
  CHECK(counters(ranks, 77).connections >= 128);
  CHECK(counters(ranks, 77).evictions == 0);
}

TEST_CASE_METHOD(ManyPeers, "the receive queue takes a message from every peer at once",
                 "[verbs]") {
  force_direct(Collective::gather);
  runs_at_once = true;
  Cluster ranks = cluster(140);
  Movement gather(ranks, ranks.join(), Collective::gather, 8);
  gather.run();

  receiver_not_ready = 0;
  for (Rank rank = 1; rank < ranks.size(); ++rank) gather.start(rank);
  CHECK(receiver_not_ready == 0);
  gather.start(0);
  gather.finish();
}

TEST_CASE_METHOD(ManyPeers, "senders that outnumber the receive buffers are only held back",
                 "[verbs]") {
  force_direct(Collective::gather);
  runs_at_once = true;
  Cluster ranks = cluster(40);
  const std::vector<Group*> groups = ranks.join();
  std::deque<Movement> gathers;
  for (int call = 0; call < 4; ++call) gathers.emplace_back(ranks, groups, Collective::gather, 8);
  gathers[0].run();

  ranks[0].stopped = true;
  for (Rank rank = 1; rank < ranks.size(); ++rank) {
    for (Movement& gather : gathers) gather.start(rank);
  }
  ranks.progress(20);
  CHECK(receiver_not_ready > 0);
  ranks[0].stopped = false;
  for (Movement& gather : gathers) gather.start(0);
  for (Movement& gather : gathers) gather.finish();
}

TEST_CASE_METHOD(ManyPeers, "a sweep over more peers than places keeps most connections",
                 "[verbs]") {
  const Collective collective =
      GENERATE(Collective::gather, Collective::scatter, Collective::alltoall);
  force_direct(collective);
  options.max_connections = 32;
  Cluster ranks = cluster(37);
  Movement movement(ranks, ranks.join(), collective, kLongPart);
  movement.run();
  for (int call = 0; call < 2; ++call) {
    CAPTURE(std::string(name(collective)));
    const std::uint64_t made = movement.run();
    CHECK(made >= 4);
    CHECK(made <= 18);  // Of 36 peers.
  }
}

TEST_CASE_METHOD(ManyPeers, "the pool resists a cycle of peers, and follows a change of peers",
                 "[verbs]") {
  options.max_connections = 8;
  Cluster ranks = cluster(11);
  std::vector<std::vector<Group*>> pairs(1);
  for (Rank peer = 1; peer < ranks.size(); ++peer) pairs.push_back(ranks.join({0, peer}));
  const auto connections_to_visit = [&](Rank first, Rank last) {
    const std::uint64_t before = counters(ranks, 0).connections;
    for (Rank peer = first; peer <= last; ++peer) {
      const Sum& own = ranks.start_sum(0, *pairs[peer][0], 1);
      ranks.await(ranks.start_sum(peer, *pairs[peer][1], 1));
      ranks.await(own);
      ranks.progress(10);
    }
    return counters(ranks, 0).connections - before;
  };
  connections_to_visit(1, 10);
  // Evicting the oldest would make ten each time.
  for (int cycle = 0; cycle < 12; ++cycle) CHECK(connections_to_visit(1, 10) <= 3);
  for (int cycle = 0; cycle < 3; ++cycle) connections_to_visit(1, 8);
  CHECK(connections_to_visit(1, 8) == 0);
}

TEST_CASE_METHOD(ManyPeers, "all members avoid a plan that has more peers than one member's pool",
                 "[verbs]") {
  const bool is_small = GENERATE(false, true);
  adjust = [&](Rank rank, Settings&) { options.max_connections = is_small && rank == 5 ? 8 : 32; };
  Cluster ranks = cluster(17);
  Movement alltoall(ranks, ranks.join(), Collective::alltoall, 16 * KiB);
  for (Rank rank = 0; rank < ranks.size(); ++rank) {
    CHECK(alltoall.algorithm(rank) == (is_small ? "bruck" : "direct"));
  }
  alltoall.run();
  CHECK(alltoall.run() == 0);
}

TEST_CASE("the default pool is a share of the device", "[verbs]") {
  const auto size_on = [](int queue_pairs, int entries, std::optional<std::size_t> asked = {}) {
    verbs::Port port{};
    port.name = "fake0:1";
    port.limits.max_qp = queue_pairs;
    port.limits.max_cqe = entries;
    return verbs::pool_size(port, asked);
  };
  CHECK(size_on(131072, 1 << 22) == 512);
  CHECK(size_on(1 << 20, 32767) == 1024);
  CHECK(verbs::cq_entries(1024) < 2048);
  CHECK(size_on(4096, 32767) == 32);
  CHECK(size_on(20, 32767) == 20);
  CHECK(verbs::cq_entries(size_on(131072, 1100)) == 1100);
  CHECK(size_on(4096, 32767, 4096) == 4096);
  CHECK_THROWS_WITH(size_on(1000, 32767, 1001),
                    contains("FI_SHARP_MAX_CONNECTIONS is more than the 1000 that fake0:1"));
  CHECK_THROWS_WITH(size_on(1000, 256), contains("256 completions in a queue"));
}

}  // namespace
}  // namespace sharp::test
