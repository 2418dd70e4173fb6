// Plans that are right as they stand, but not once aggregators take a part of the blocks.

#include <algorithm>
#include <functional>

#include "plan/builder.hpp"
#include "plan/verifier.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::test {
namespace {

using Plans = std::vector<Plan>;

std::vector<Step>::iterator find_step(Plan& plan, Action action) {
  return std::ranges::find(plan.steps, action, &Step::action);
}

// The verdict on real plans for 4 hosts of 2 ranks, in which the even ranks are team 0.
std::string verdict_after(const std::function<void(Plans&)>& spoil,
                          const char* algorithm = "aggregated-ring") {
  Plans plans = plans_of(*find_algorithm(algorithm), Shape(even_hosts(8, 2)));
  spoil(plans);
  return verify(Collective::allreduce, 0, plans, plans).value_or("sound");
}

std::string verdict_after_each(const std::function<void(Plan&)>& spoil,
                               const char* algorithm = "aggregated-ring") {
  return verdict_after([&](Plans& plans) { std::ranges::for_each(plans, spoil); }, algorithm);
}

// The verdict on a team of two ranks. `write` calls `offload` with the steps to enclose.
using Offload = std::function<void(const std::function<void()>&)>;
std::string verdict_on_pair(const std::function<void(PlanBuilder&, Rank, const Offload&)>& write) {
  Plans plans;
  for (const Rank me : {0U, 1U}) {
    PlanBuilder plan;
    write(plan, me, [&](const std::function<void()>& steps) {
      plan.offload({FoldOrder::tree, {0, 1}, me}, kOnlyBlock, steps);
    });
    plans.push_back(std::move(plan).finish());
  }
  return verify(Collective::allreduce, 0, plans, plans).value_or("sound");
}

void sum_pair(PlanBuilder& plan, Rank me, Place to) {
  plan.borrow(1 - me, kOnlyBlock);
  plan.send(1 - me, kOnlyBlock);
  plan.wait();
  plan.reduce(Place{plan.own(), kOnlyBlock}, me, to);
}

TEST_CASE("the verifier finds members of a team that disagree", "[verifier]") {
  const auto after = [](const std::function<void(Aggregation&)>& spoil) {
    return verdict_after([&](Plans& plans) { spoil(*plans[4].aggregation); });
  };
  CHECK(after([](Aggregation&) {}) == "sound");
  CHECK_THAT(after([](Aggregation& a) { a.order = FoldOrder::tree; }), contains("another order"));
  CHECK_THAT(after([](Aggregation& a) { a.share = 1; }), contains("another share"));
  CHECK_THAT(after([](Aggregation& a) { a.shares = 3; }), contains("another share"));
  CHECK_THAT(after([](Aggregation& a) { a.host = 1; }), contains("another team"));
  CHECK_THAT(after([](Aggregation& a) { a.team[3] = 7; }), contains("another team"));
  CHECK_THAT(verdict_after([](Plans& plans) { plans[4].aggregation.reset(); }),
             contains("rank 4 offloads without a team"));
  CHECK_THAT(verdict_after([](Plans& plans) {
               plans[4] = find_algorithm("two-level-ring")->plan(Shape(even_hosts(8, 2)), 4);
             }),
             contains("rank 4 in its team, which does not offload"));
  CHECK_THAT(verdict_after([](Plans& plans) {
               for (const Action mark : {Action::offload, Action::collect}) {
                 find_step(plans[4], mark)->blocks.first = 4;
               }
             }),
             contains("offloads other blocks than rank 4"));
  CHECK_THAT(verdict_after_each([](Plan& plan) { plan.aggregation->share = 0; }),
             contains("not numbered as one of 2"));
}

TEST_CASE("the verifier finds steps whose order is not an aggregator's", "[verifier]") {
  const auto other_order = contains("in another order than an aggregator");
  CHECK_THAT(verdict_after_each([](Plan& plan) { plan.aggregation->order = FoldOrder::tree; }),
             other_order);
  CHECK_THAT(verdict_after_each([](Plan& plan) {
               Aggregation& aggregation = *plan.aggregation;
               std::ranges::rotate(aggregation.team, aggregation.team.begin() + 1);
               aggregation.host = (aggregation.host + 3) % 4;
             }),
             other_order);
  CHECK_THAT(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
               offload([&] {
                 plan.borrow(1 - me, kOnlyBlock);
                 plan.send(1 - me, kOnlyBlock);
                 plan.wait();
                 plan.reduce(1 - me, kOnlyBlock);
               });
             }),
             other_order);
  CHECK_THAT(verdict_after_each([](Plan& plan) { plan.aggregation->order = FoldOrder::ring; },
                                "aggregated-halving"),
             contains("several blocks at once"));
}

TEST_CASE("the verifier finds offloaded steps that could not run on a part", "[verifier]") {
  const auto with_marks = [](const std::function<void(Step&)>& spoil) {
    return verdict_after_each([&](Plan& plan) {
      for (const Action mark : {Action::offload, Action::collect}) spoil(*find_step(plan, mark));
    });
  };
  CHECK_THAT(with_marks([](Step& mark) { --mark.blocks.count; }), contains("has not offloaded"));
  CHECK_THAT(with_marks([](Step& mark) { mark.buffer = Buffer::input; }),
             contains("within team 0") && contains("reads output that it has not written"));
  CHECK_THAT(verdict_after([](Plans& plans) {
               std::find_if(find_step(plans[2], Action::offload), plans[2].steps.end(),
                            [](const Step& step) { return step.action == Action::send; })
                   ->buffer = Buffer::input;
             }),
             contains("rank 2 reads another buffer"));
  CHECK_THAT(verdict_after(
                 [](Plans& plans) { std::next(find_step(plans[2], Action::offload))->index = 1; }),
             contains("rank 2 talks to rank 1 outside its team"));

  CHECK(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
          offload([&] { sum_pair(plan, me, in_output(0)); });
        }) == "sound");
  CHECK_THAT(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
               offload([&] { sum_pair(plan, me, in_work(0)); });
               plan.receive(me, in_output(0));
               plan.send(me, in_work(0));
               plan.wait();
             }),
             contains("writes to its work buffer"));
  // An aggregator would add the sums again.
  CHECK_THAT(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
               sum_pair(plan, me, in_output(0));
               plan.take_as_own(Buffer::output);
               offload([] {});
             }),
             contains("within team 0, rank 0 leaves rank 1 out"));
}

TEST_CASE("the verifier finds transfers that cross an offload or a collect", "[verifier]") {
  CHECK_THAT(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
               plan.borrow(1 - me, kOnlyBlock);
               offload([&] {
                 plan.send(1 - me, kOnlyBlock);
                 plan.wait();
                 plan.reduce(me, kOnlyBlock);
               });
             }),
             contains("without waiting first"));
  CHECK_THAT(verdict_on_pair([](PlanBuilder& plan, Rank me, const Offload& offload) {
               if (me == 0) offload([] {});
               me == 0 ? sum_pair(plan, me, in_output(0))
                       : offload([&] { sum_pair(plan, me, in_output(0)); });
             }),
             contains("only one of them is between offload and collect"));
}

}  // namespace
}  // namespace sharp::test
