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

void verify_all(const Shape& shape) {
  for (const Algorithm& algorithm : algorithms()) {
    std::vector<Plan> plans;
    plans.reserve(shape.size());
    for (Rank rank = 0; rank < shape.size(); ++rank) plans.push_back(algorithm.plan(shape, rank));
    CAPTURE(algorithm.name, shape.size(), shape.hosts());
    REQUIRE(verify_allreduce(plans).value_or("sound") == "sound");
  }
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
        PlanBook(shape, 0, {}).find(Collective::allreduce, bytes).algorithm;
    REQUIRE(PlanBook(shape, shape.size() - 1, {}).find(Collective::allreduce, bytes).algorithm ==
            algorithm);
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
