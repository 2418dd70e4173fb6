#include "algo/algorithms.hpp"

#include <random>

#include "engine/plan_book.hpp"
#include "plan/verifier.hpp"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

constexpr LaneCosts kNear{.latency_ns = 150,
                          .message_ns = 15,
                          .byte_ps = 25,
                          .shares_writes = true,
                          .eager_limit = 256 * KiB,
                          .best_transfer = 64 * KiB,
                          .max_transfer = 256 * KiB};
constexpr LaneCosts kFar{.latency_ns = 6000,
                         .message_ns = 2000,
                         .byte_ps = 120,
                         .eager_limit = 64 * KiB,
                         .best_transfer = 512 * KiB,
                         .max_transfer = MiB};

Shape even_shape(Rank ranks, Rank per_host) {
  std::vector<std::uint64_t> hosts(ranks);
  for (Rank rank = 0; rank < ranks; ++rank) hosts[rank] = rank / per_host;
  Shape shape(hosts);
  shape.set_lanes(per_host > 1 ? kNear : kFar, shape.hosts() > 1 ? kFar : kNear);
  return shape;
}

std::vector<Plan> plans_of(const Algorithm& algorithm, const Shape& shape, Rank root,
                           bool in_place = false) {
  std::vector<Plan> plans;
  plans.reserve(shape.size());
  for (Rank rank = 0; rank < shape.size(); ++rank) {
    plans.push_back(algorithm.plan(shape, rank, root, in_place));
  }
  return plans;
}

void verify_all(const Shape& shape) {
  for (const Collective collective : std::span(kAllCollectives).subspan(1)) {
    // Every root in small groups, and one in the middle of the others.
    const Rank middle = has_root(collective) ? shape.size() * 2 / 3 : 0;
    const bool takes_all = has_root(collective) && shape.size() < 12;
    for (Rank root = takes_all ? 0 : middle; root <= (takes_all ? shape.size() - 1 : middle);
         ++root) {
      for (const auto family : {algorithms(collective), reproducible_algorithms(collective)}) {
        for (const Algorithm& algorithm : family) {
          CAPTURE(std::string(name(collective)), algorithm.name, shape.size(), shape.hosts(), root);
          REQUIRE(verify(collective, root, plans_of(algorithm, shape, root),
                         plans_of(algorithm, shape, root, true))
                      .value_or("sound") == "sound");
        }
      }
    }
  }
}

// The messages that go between hosts, and the blocks in them.
std::pair<std::size_t, std::size_t> network_use(Collective collective, std::string_view name,
                                                const Shape& shape, Rank root = 0) {
  std::pair<std::size_t, std::size_t> use;
  for (Rank rank = 0; const Plan& plan : plans_of(*find_algorithm(name, collective), shape, root)) {
    for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
      if (cursor.step().action != Action::send) continue;
      for (const Rank peer : plan.peers_of(cursor.step())) {
        if (shape.host_of(peer) != shape.host_of(rank)) {
          use = {use.first + 1, use.second + cursor.blocks().count};
        }
      }
    }
    ++rank;
  }
  return use;
}

struct Work {
  std::size_t rounds = 0;
  double sent = 0;  // In vectors.
  double sent_to_other_hosts = 0;
};

Work work_of(std::string_view algorithm, const Shape& shape, Rank rank) {
  const Plan plan = find_algorithm(algorithm)->plan(shape, rank);
  Work work;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    if (cursor.step().action == Action::wait) ++work.rounds;
    if (cursor.step().action != Action::send) continue;
    for (const Rank peer : plan.peers_of(cursor.step())) {
      const double share = static_cast<double>(cursor.blocks().count) / plan.layout.blocks;
      work.sent += share;
      if (shape.host_of(peer) != shape.host_of(rank)) work.sent_to_other_hosts += share;
    }
  }
  return work;
}

TEST_CASE("every algorithm is sound for every rank count", "[algorithms]") {
  std::mt19937_64 random(1);
  for (Rank ranks = 1; ranks <= 70; ++ranks) {
    verify_all(even_shape(ranks, ranks));
    verify_all(even_shape(ranks, 1 + static_cast<Rank>(random() % 9)));

    std::vector<std::uint64_t> scattered(ranks);
    const std::uint64_t hosts = 2 + random() % 6;
    std::ranges::generate(scattered, [&] { return random() % hosts; });
    verify_all(Shape(scattered));
  }
  verify_all(even_shape(257, 12));
}

TEST_CASE("algorithms do the work that their descriptions promise", "[algorithms]") {
  const Shape one_host = even_shape(16, 16);
  CHECK(work_of("doubling", one_host, 5).rounds == 4);
  CHECK(work_of("multiplying", one_host, 5).rounds == 2);
  CHECK(work_of("flat", one_host, 5).rounds == 1);
  CHECK(work_of("tree", one_host, 5).sent == 1);
  CHECK(work_of("flat-split", one_host, 5).rounds == 2);
  for (const char* algorithm : {"halving", "flat-split", "ring"}) {
    CHECK(work_of(algorithm, one_host, 5).sent == 2 * 15 / 16.0);
  }

  const Shape four_hosts = even_shape(16, 4);
  CHECK(work_of("two-level", four_hosts, 4).sent_to_other_hosts == 2);
  CHECK(work_of("two-level", four_hosts, 5).sent_to_other_hosts == 0);
  for (const char* algorithm : {"two-level-halving", "two-level-ring"}) {
    CHECK(4 * work_of(algorithm, four_hosts, 5).sent_to_other_hosts == 2 * 3 / 4.0);
  }
}

TEST_CASE("the other collectives spare the network", "[algorithms]") {
  using enum Collective;
  std::vector<std::uint64_t> dealt(
      16);  // To 4 hosts in turn, so that neighbours in rank are far apart.
  for (Rank rank = 0; rank < 16; ++rank) dealt[rank] = rank % 4;
  const Shape shape(dealt);
  CHECK(network_use(broadcast, "tree", shape, 7).first == 3);
  CHECK(network_use(broadcast, "chain", shape, 7).first == 3);
  CHECK(network_use(reduce, "tree", shape, 7).first == 3);
  CHECK(network_use(reduce, "chain", shape, 7).second == 3UL * 4);  // Quarters of the vector.
  for (const Collective collective : {gather, scatter}) {
    CHECK(network_use(collective, "tree", shape, 7).first == 3);
    CHECK(network_use(collective, "direct", shape, 7).second == 12);
  }
  CHECK(network_use(allgather, "bruck", shape).second == 3UL * 16);
  CHECK(network_use(allgather, "ring", shape).second == 4UL * 15);
  CHECK(network_use(reduce_scatter, "tree", shape).first == 6);
  CHECK(network_use(reduce_scatter, "ring", shape).second == 4UL * 15);
  CHECK(network_use(alltoall, "bruck", shape).first == 8);
  CHECK(network_use(alltoall, "direct", shape).second == 16UL * 12);
}

TEST_CASE("each collective has one algorithm for short vectors and another for long",
          "[algorithms]") {
  const PlanBook book(even_shape(64, 8), 0, {});
  for (const Collective collective : std::span(kAllCollectives).subspan(1)) {
    CAPTURE(std::string(name(collective)));
    CHECK(&book.choose({.collective = collective, .count = 8}) !=
          &book.choose({.collective = collective, .count = 64 * MiB}));
  }
}

TEST_CASE("no algorithm is chosen whose messages a lane could not carry", "[algorithms]") {
  const Shape shape = even_shape(8192, 128);
  const PlanBook book(shape, 1, {});
  for (const Collective collective : kAllCollectives) {
    for (const DataType type :
         {DataType::uint8, DataType::float64, DataType::long_double_complex}) {
      CAPTURE(std::string(name(collective)), info(type).name);
      const Layout layout =
          book.find({{.collective = collective, .type = type, .count = 1}}).plan.layout;
      CHECK(std::size_t{layout.sectioned ? layout.widest : 1} * info(type).size <=
            shape.transfer_size());
    }
  }
}

TEST_CASE("plans stay short for large groups", "[algorithms]") {
  const Shape shape = even_shape(4096, 8);
  for (const Algorithm& algorithm : algorithms()) {
    CHECK(algorithm.plan(shape, 0).steps.size() < 200);
  }
}

TEST_CASE("the cost model favours few rounds for short vectors and few bytes for long ones",
          "[algorithms]") {
  const auto chosen = [](const Shape& shape, std::size_t bytes) -> std::string {
    const Algorithm* algorithm =
        &PlanBook(shape, 0, {}).choose({.collective = Collective::allreduce, .count = bytes});
    REQUIRE(&PlanBook(shape, shape.size() - 1, {})
                 .choose({.collective = Collective::allreduce, .count = bytes}) == algorithm);
    return algorithm->name;
  };
  CHECK(chosen(even_shape(4, 4), 8) == "flat");
  CHECK(chosen(even_shape(8, 8), 16 * MiB) == "flat-split");
  CHECK(work_of(chosen(even_shape(16, 1), 8), even_shape(16, 1), 0).rounds <= 4);
  CHECK(work_of(chosen(even_shape(23, 1), 64 * MiB), even_shape(23, 1), 0).sent < 2);
  CHECK(chosen(even_shape(64, 8), 8) == "two-level");
  CHECK_THAT(chosen(even_shape(64, 8), 64 * MiB), contains("two-level-"));
}

}  // namespace
}  // namespace sharp::test
