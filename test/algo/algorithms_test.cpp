#include "algo/algorithms.hpp"

#include <random>

#include "engine/exec/plan_cache.hpp"
#include "lane/costs.hpp"
#include "plan/last_uses.hpp"
#include "plan/verifier.hpp"
#include "sim/crossings.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::test {
namespace {

Shape even_shape(Rank ranks, Rank per_host) {
  Shape shape(even_hosts(ranks, per_host));
  shape.set_costs(per_host > 1 ? kShmCosts : kPeerCosts,
                  shape.hosts() > 1 ? kPeerCosts : kShmCosts);
  return shape;
}

// Verifying these takes time, or memory, in the square of the ranks.
bool is_quadratic(Collective collective, const Algorithm& algorithm, const Shape& shape) {
  return !has_root(collective) && algorithm.plan(shape, 0).layout.blocks > shape.size() / 4;
}

void verify_family(Collective collective, std::span<const Algorithm> family, const Shape& shape,
                   bool with_quadratic, bool is_in_order = false) {
  // Every root in small groups, and one in the middle of the others.
  const Rank middle = has_root(collective) ? shape.size() * 2 / 3 : 0;
  const bool takes_all = has_root(collective) && shape.size() < 12;
  for (Rank root = takes_all ? 0 : middle; root <= (takes_all ? shape.size() - 1 : middle);
       ++root) {
    for (const Algorithm& algorithm : family) {
      if (!with_quadratic && is_quadratic(collective, algorithm, shape)) continue;
      CAPTURE(std::string(name(collective)), algorithm.name, shape.size(), shape.hosts(), root);
      const std::vector<Plan> plans = plans_of(algorithm, shape, root);
      const bool differs_in_place = with_equal_parts(collective) == Collective::alltoall;
      REQUIRE(verify(collective, root, plans,
                     differs_in_place ? plans_of(algorithm, shape, root, true) : plans, is_in_order)
                  .value_or("sound") == "sound");
    }
  }
}

void verify_all(const Shape& shape, bool with_quadratic = true) {
  if (shape.hosts() > 1) {
    verify_family(Collective::allreduce, aggregated_algorithms(), shape, with_quadratic);
  }
  // To save time, most large groups verify only what libfabric's own calls can run.
  const bool is_thorough = shape.size() <= 24 || shape.size() % 10 == 0;
  for (const Collective collective : kCollectivesWithData) {
    if (!is_thorough && index(collective) >= kFabricCollectives) continue;
    // Those with parts have the same plans, and verifying them shows all the same and more.
    const auto is_twin = [&](Collective other) {
      return other != collective && with_equal_parts(other) == collective;
    };
    if (is_thorough && shape.size() > 8 && std::ranges::any_of(kAllCollectives, is_twin)) continue;
    verify_family(collective, algorithms(collective), shape, with_quadratic);
    verify_family(collective, reproducible_algorithms(collective), shape, with_quadratic);
    if (is_thorough) {
      verify_family(collective, in_order_algorithms(collective), shape, with_quadratic, true);
    }
  }
}

// The messages that go between hosts, and the blocks in them.
std::pair<std::size_t, std::size_t> network_use(Collective collective, std::string_view name,
                                                const Shape& shape, Rank root = 0) {
  std::pair<std::size_t, std::size_t> use;
  for (Rank rank = 0; const Plan& plan : plans_of(*find_algorithm(name, collective), shape, root)) {
    for (const auto [to, blocks] : sends_of(plan)) {
      if (shape.host_of(to) != shape.host_of(rank)) use = {use.first + 1, use.second + blocks};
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
  Work work{.rounds = rounds_of(plan)};
  for (const auto [to, blocks] : sends_of(plan)) {
    const double share = static_cast<double>(blocks) / plan.layout.blocks;
    work.sent += share;
    if (shape.host_of(to) != shape.host_of(rank)) work.sent_to_other_hosts += share;
  }
  return work;
}

// Hosts of different sizes, whose ranks are mixed up.
Shape scattered_shape(Rank ranks, std::uint64_t hosts) {
  std::mt19937_64 random(ranks);
  std::vector<std::uint64_t> scattered(ranks);
  std::ranges::generate(scattered, [&] { return random() % hosts; });
  return Shape(scattered);
}

// The same hosts, with domains of different sizes. Some ranks are pinned loosely, or not at all.
Shape with_random_domains(const Shape& hosts) {
  std::mt19937 random(hosts.size());
  std::vector<std::uint64_t> ids;
  std::vector<Locality> localities(hosts.size());
  for (Rank rank = 0; rank < hosts.size(); ++rank) {
    ids.push_back(hosts.host_of(rank));
    for (std::uint32_t& domain : localities[rank]) {
      domain = static_cast<std::uint32_t>(std::countr_one(random() % 8));
    }
  }
  return Shape(ids, localities);
}

void verify_counts(Rank first, Rank last) {
  for (Rank ranks = first; ranks <= last; ++ranks) {
    if (ranks < 32 || ranks % 8 == 2) {
      verify_all(with_random_domains(scattered_shape(ranks, 1 + ranks % 3)));
    }
    verify_all(scattered_shape(ranks, 2 + ranks * 5 % 11));
    if (ranks < 64 || ranks % 2 == 0) verify_all(even_shape(ranks, 1 + ranks * 7 % 9));
    if (ranks < 64 || ranks % 2 == 1) verify_all(even_shape(ranks, ranks));
  }
}

TEST_CASE("every algorithm is sound for 1 to 24 ranks", "[algorithms]") {
  verify_counts(1, 24);
}

TEST_CASE("every algorithm is sound for 25 to 130 ranks", "[huge]") {
  verify_counts(25, 130);
}

TEST_CASE("every algorithm is sound for some large groups", "[huge]") {
  for (const sim::Topology& topology : sim::example_topologies()) {
    verify_all(Shape(std::vector<std::uint64_t>(topology.localities.size()), topology.localities));
  }
  verify_all(even_shape(257, 12));
  verify_all(scattered_shape(1000, 37));
}

TEST_CASE("those that are quick to verify are sound for 4096 ranks", "[huge]") {
  verify_all(scattered_shape(4096, 60), false);
}

TEST_CASE("every algorithm is sound for 4096 ranks", "[.][minutes]") {
  verify_all(even_shape(4096, 8));
}

// By block. `expressions` has an input for each rank.
std::vector<Expressions::Id> results_of(const Algorithm& algorithm, const Shape& shape,
                                        Expressions& expressions) {
  const std::vector<Plan> plans = plans_of(algorithm, shape);
  REQUIRE(verify(Collective::allreduce, 0, plans, plans).value_or("sound") == "sound");
  return evaluate_allreduce(plans, expressions);
}

TEST_CASE("an aggregated algorithm has the bits of the two-level one of its name", "[algorithms]") {
  for (const Shape& shape : {even_shape(6, 6), even_shape(7, 1), even_shape(12, 3),
                             even_shape(29, 10), scattered_shape(23, 5)}) {
    CAPTURE(shape.size(), shape.hosts());
    Expressions expressions(shape.size());
    const auto results = [&](const char* name) {
      return results_of(*find_algorithm(name), shape, expressions);
    };
    CHECK(results("aggregated-ring") == results("two-level-ring"));
    CHECK(results("aggregated-halving") == results("two-level-halving"));
    CHECK((results("aggregated-ring") == results("aggregated-halving")) == (shape.hosts() == 1));
  }
}

TEST_CASE("stripes change no bit of a result, and make no message longer", "[algorithms]") {
  for (const Shape& shape : {even_shape(3, 1), even_shape(7, 1), even_shape(16, 4),
                             even_shape(12, 3), even_shape(29, 10), scattered_shape(23, 5)}) {
    for (const bool is_reproducible : {false, true}) {
      const Algorithm& algorithm = aggregated_algorithms(is_reproducible).front();
      REQUIRE(algorithm.has_stripes);
      Expressions expressions(shape.size());
      const std::vector<Plan> plain = plans_of(algorithm, shape);
      const auto result = evaluate_allreduce(plain, expressions).front();
      for (const std::uint32_t stripes : {2U, 8U}) {
        CAPTURE(shape.size(), shape.hosts(), algorithm.name, stripes);
        const std::vector<Plan> plans = plans_of(algorithm, shape, 0, false, stripes);
        CHECK(verify(Collective::allreduce, 0, plans, plans).value_or("sound") == "sound");
        CHECK(plans[0].layout == Layout{stripes * plain[0].layout.blocks, plain[0].layout.widest});
        const auto results = evaluate_allreduce(plans, expressions);
        CHECK(std::ranges::count(results, result) == std::ssize(results));
      }
    }
  }
}

TEST_CASE("the reproducible aggregated algorithm has the bits of the others, where it is allowed",
          "[algorithms]") {
  std::vector<Shape> shapes{even_shape(64, 16), Shape(std::vector<std::uint64_t>{0, 1, 0, 1})};
  for (Rank ranks = 2; ranks <= 18; ++ranks) {
    for (const Rank per_host : {1U, 2U, 3U, 4U, 8U}) shapes.push_back(even_shape(ranks, per_host));
  }
  std::size_t allowed = 0;
  std::size_t different = 0;
  for (const Shape& shape : shapes) {
    CAPTURE(shape.size(), shape.hosts());
    Expressions expressions(shape.size());
    const auto results = results_of(aggregated_algorithms(true).front(), shape, expressions);
    const Algorithm& usual = reproducible_algorithms(Collective::allreduce).front();
    const bool is_same = std::ranges::count(results, results_of(usual, shape, expressions)[0]) ==
                         std::ssize(results);
    CHECK((is_same || !hosts_are_subtrees(shape)));
    allowed += hosts_are_subtrees(shape) && shape.hosts() > 1 ? 1U : 0U;
    different += is_same ? 0U : 1U;
  }
  CHECK(allowed > 20);
  CHECK(different > 20);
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
  // To 4 hosts in turn, so that neighbours in rank are far apart.
  std::vector<std::uint64_t> dealt(16);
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

TEST_CASE("scans and reductions in order spare the network", "[algorithms]") {
  const Shape shape = even_shape(32, 8);
  CHECK(network_use(Collective::scan, "chain", shape).first == 3);
  CHECK(network_use(Collective::exscan, "chain", shape).first == 3);
  CHECK(network_use(Collective::scan, "two-level", shape).first == 6);

  const auto chosen = [](const Shape& of, Collective collective, std::size_t bytes,
                         ReduceOp op = ReduceOp::sum) -> std::string {
    return PlanCache(of, 0, {}).choose({.collective = collective, .op = op, .count = bytes}).name;
  };
  CHECK(chosen(even_shape(8, 8), Collective::scan, 8) == "flat");
  CHECK(chosen(even_shape(256, 32), Collective::scan, 8) == "two-level");
  CHECK(chosen(shape, Collective::scan, 64 * MiB) == "chain");
  CHECK(chosen(shape, Collective::exscan, 64 * MiB) == "chain");
  CHECK(chosen(shape, Collective::allreduce, 8, ReduceOp::user_in_order) == "in-order-two-level");
  CHECK(chosen(even_shape(256, 16), Collective::gatherv, 0) == "tree");
  CHECK(chosen(even_shape(256, 16), Collective::alltoallv, MiB) == "bruck");
  CHECK(chosen(even_shape(64, 64), Collective::alltoallv, 8) == "direct");
}

TEST_CASE("a pair reduces at its root, and more ranks share a long reduce out", "[algorithms]") {
  const auto chosen = [](Rank ranks, std::size_t bytes) -> std::string {
    return PlanCache(even_shape(ranks, ranks), 0, {})
        .choose({.collective = Collective::reduce, .count = bytes})
        .name;
  };
  for (const std::size_t bytes : {8 * KiB, MiB, 64 * MiB}) CHECK(chosen(2, bytes) == "tree");
  CHECK(chosen(8, MiB) == "chain");
}

TEST_CASE("a pair shares out the work of a slow kernel", "[algorithms]") {
  const PlanCache plans(even_shape(2, 2), 0, {});
  const auto chosen = [&](Collective collective, DataType type, ReduceOp op) -> std::string {
    return plans.choose({collective, type, op, 0, 16 * KiB / info(type).size}).name;
  };
  CHECK(chosen(Collective::allreduce, DataType::float32, ReduceOp::max) == "doubling");
  CHECK(chosen(Collective::allreduce, DataType::float16, ReduceOp::sum) == "halving");
  CHECK(chosen(Collective::reduce, DataType::long_double, ReduceOp::sum) == "chain");
}

TEST_CASE("no algorithm is chosen whose messages a lane could not carry", "[algorithms]") {
  const Shape shape = even_shape(8192, 128);
  const PlanCache plans(shape, 1, {});
  for (const Collective collective : kAllCollectives) {
    if (is_pairwise(collective)) {
      const Layout layout = plans.find({.collective = collective}).plan.layout;
      CHECK(layout.widest * PlanCache::frame_size(collective) <= shape.transfer_size());
    }
    for (const DataType type :
         {DataType::uint8, DataType::float64, DataType::long_double_complex}) {
      CAPTURE(std::string(name(collective)), info(type).name);
      const Layout layout =
          plans.find({.collective = collective, .type = type, .count = 1}).plan.layout;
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
        &PlanCache(shape, 0, {}).choose({.collective = Collective::allreduce, .count = bytes});
    REQUIRE(&PlanCache(shape, shape.size() - 1, {})
                 .choose({.collective = Collective::allreduce, .count = bytes}) == algorithm);
    return algorithm->name;
  };
  CHECK(chosen(even_shape(4, 4), 8) == "flat");
  CHECK(chosen(even_shape(8, 8), 16 * MiB) == "flat-split");
  CHECK(work_of(chosen(even_shape(16, 1), 8), even_shape(16, 1), 0).rounds <= 4);
  CHECK(work_of(chosen(even_shape(23, 1), 64 * MiB), even_shape(23, 1), 0).sent < 2);
  CHECK(chosen(even_shape(64, 8), 8) == "two-level");
  CHECK(work_of(chosen(even_shape(64, 8), 64 * MiB), even_shape(64, 8), 0).sent < 2);
  CHECK(chosen(even_shape(2, 2), 16 * KiB) == "doubling");
  CHECK(chosen(even_shape(2, 2), MiB) == "halving");
  CHECK(chosen(even_shape(2, 2), 16 * MiB) == "halving");
}

TEST_CASE("a send has a direct-write target only where the same blocks come back", "[algorithms]") {
  const auto targets = [](const char* algorithm, Rank ranks) {
    Plan plan = find_algorithm(algorithm, Collective::allreduce)
                    ->plan(Shape(std::vector<std::uint64_t>(ranks)), 0);
    mark_direct_writes(plan);
    return std::ranges::count_if(plan.steps,
                                 [](const Step& step) { return step.offers_direct_write; });
  };
  CHECK(targets("halving", 8) == 3);
  CHECK(targets("flat-split", 8) == 7);
  CHECK(targets("ring", 2) == 1);
  CHECK(targets("ring", 3) == 0);
  CHECK(targets("doubling", 8) == 0);
}

}  // namespace
}  // namespace sharp::test
