#include "plan/verifier.hpp"

#include <functional>

#include "algo/algorithms.hpp"
#include "plan/builder.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::test {
namespace {

std::optional<std::string> verify_allreduce(std::span<const Plan> plans) {
  return verify(Collective::allreduce, 0, plans, plans);
}

// The verdict on the plans of two ranks.
std::string verdict(const std::function<void(PlanBuilder&, Rank me, Rank other)>& write,
                    Layout layout = {}) {
  std::vector<Plan> plans;
  for (const Rank rank : {0U, 1U}) {
    PlanBuilder plan;
    plan.lay_out(layout);
    write(plan, rank, 1 - rank);
    plans.push_back(std::move(plan).finish());
  }
  return verify_allreduce(plans).value_or("sound");
}

void swap_and_reduce(PlanBuilder& plan, Rank position, Rank other) {
  plan.borrow(other, kOnlyBlock);
  plan.send(other, kOnlyBlock);
  plan.wait();
  plan.reduce(position, kOnlyBlock);
}

TEST_CASE("the verifier accepts a sound plan", "[verifier]") {
  CHECK(verdict(swap_and_reduce) == "sound");
}

TEST_CASE("the verifier finds operands that are out of rank order", "[verifier]") {
  const std::vector<Plan> plans = plans_of(*find_algorithm("doubling"), Shape(even_hosts(3, 3)));
  CHECK(!verify(Collective::allreduce, 0, plans, plans));
  CHECK_THAT(verify(Collective::allreduce, 0, plans, plans, true).value_or(""),
             contains("out of rank order"));

  const auto scan = plans_of(*find_algorithm("chain", Collective::scan), Shape(even_hosts(3, 3)));
  std::vector<Plan> swapped = scan;
  for (Step& step : swapped[2].steps) step.position = 0;
  CHECK_THAT(verify(Collective::scan, 0, swapped, swapped).value_or(""),
             contains("out of rank order"));
  swapped[2] = plans_of(*find_algorithm("chain", Collective::exscan), Shape(even_hosts(3, 3)))[2];
  CHECK_THAT(verify(Collective::scan, 0, swapped, swapped).value_or(""),
             contains("leaves rank 2 out"));
}

TEST_CASE("the verifier finds a step that takes the count of another part", "[verifier]") {
  const auto sound =
      plans_of(*find_algorithm("ring", Collective::reduce_scatter), Shape(even_hosts(3, 3)));
  std::size_t spoilt = 0;
  for (std::size_t at = 0; at < sound[1].steps.size(); ++at) {
    std::vector<Plan> plans = sound;
    Step& step = plans[1].steps[at];
    if (step.buffer != Buffer::work && step.target != Buffer::work) continue;
    step.part = (step.part + 1) % 3;
    CHECK(!verify(Collective::reduce_scatter, 0, plans, plans));
    CHECK_THAT(verify(Collective::reduce_scatterv, 0, plans, plans).value_or(""), contains("part"));
    ++spoilt;
  }
  CHECK(spoilt == 4);
}

TEST_CASE("the verifier finds wrong results", "[verifier]") {
  CHECK_THAT(verdict([](PlanBuilder&, Rank, Rank) {}), contains("leaves rank 0 out"));
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank, Rank other) { swap_and_reduce(plan, 0, other); }),
             contains("another order"));
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank me, Rank other) {
               swap_and_reduce(plan, me, other);
               swap_and_reduce(plan, me, other);
             }),
             contains("twice"));
  CHECK_THAT(verdict(swap_and_reduce, {.blocks = 2}), contains("out of block 1"));
}

TEST_CASE("the verifier finds plans that block", "[verifier]") {
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank me, Rank other) {
               plan.send(other, kOnlyBlock);  // Fine only while the lane buffers it.
               plan.borrow(other, kOnlyBlock);
               plan.wait();
               plan.reduce(me, kOnlyBlock);
             }),
             contains("blocks for ever"));
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank, Rank other) {
               plan.receive(other, kOnlyBlock);
               plan.wait();
             }),
             contains("blocks for ever"));
}

TEST_CASE("the verifier finds hazards", "[verifier]") {
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank me, Rank other) {
               plan.borrow(other, kOnlyBlock);
               plan.send(other, kOnlyBlock);
               plan.reduce(me, kOnlyBlock);
             }),
             contains("without waiting"));

  // Rank 1 opens the receive for the result while it still sends its input.
  CHECK_THAT(verdict([](PlanBuilder& plan, Rank me, Rank other) {
               if (me == 0) {
                 plan.borrow(other, kOnlyBlock);
                 plan.wait();
                 plan.reduce(0, kOnlyBlock);
               } else {
                 plan.receive(other, kOnlyBlock);
               }
               plan.send(other, kOnlyBlock);
               plan.wait();
             }),
             contains("in place, rank 1 sends block 0 while receiving into it"));
}

// Changes one field of one step.
void mutate(Plan& plan, Step& step, int how) {
  if (step.action == Action::loop) {
    plan.loops[step.index].times += how % 2 == 0 ? 1 : UINT32_MAX;
  } else if (step.action == Action::wait || how == 0) {
    step =
        step.action == Action::wait ? Step{.action = Action::reduce, .blocks = kOnlyBlock} : Step{};
  } else if (how == 1 || step.action == Action::offload || step.action == Action::collect) {
    ++step.blocks.first;
  } else if (step.action == Action::reduce) {
    step.position = UINT8_MAX;
  } else {
    ++(step.action == Action::send ? plan.peers[step.index] : step.index);
  }
}

TEST_CASE("the verifier rejects every real plan with one step spoiled", "[verifier]") {
  const Shape shape(std::vector<std::uint64_t>{0, 0, 1, 1, 1, 2, 2});
  std::vector<Algorithm> all(algorithms().begin(), algorithms().end());
  all.insert(all.end(), aggregated_algorithms().begin(), aggregated_algorithms().end());
  for (const Algorithm& algorithm : all) {
    const std::vector<Plan> sound = plans_of(algorithm, shape);
    REQUIRE_FALSE(verify_allreduce(sound));

    for (Rank rank = 0; rank < shape.size(); ++rank) {
      for (std::size_t mutation = 0; mutation < 3 * sound[rank].steps.size(); ++mutation) {
        std::vector<Plan> plans = sound;
        mutate(plans[rank], plans[rank].steps[mutation / 3], static_cast<int>(mutation % 3));
        CAPTURE(algorithm.name, rank, mutation);
        REQUIRE(verify_allreduce(plans));
      }
    }
  }
}

}  // namespace
}  // namespace sharp::test
