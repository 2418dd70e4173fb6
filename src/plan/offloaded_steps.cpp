#include "plan/offloaded_steps.hpp"

#include <algorithm>
#include <utility>

#include "plan/builder.hpp"
#include "plan/flaw.hpp"

namespace sharp {
namespace {

bool is_offload_mark(const Step& step) {
  return step.action == Action::offload || step.action == Action::collect;
}

// Rests on the `offload` step, if the plan has one.
Cursor find_offload(const Plan& plan, Rank rank) {
  std::vector<Cursor> marks;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    if (is_offload_mark(cursor.step())) marks.push_back(cursor);
  }
  if (!plan.aggregation) {
    require(marks.empty(), rank, "offloads without a team");
    return {};
  }
  require(marks.size() == 2 && marks[0].step().action == Action::offload &&
              marks[1].step().action == Action::collect,
          rank, "does not offload once and then collect once");
  const Step& offload = marks[0].step();
  const Step& collect = marks[1].step();
  require(collect.blocks == offload.blocks && collect.buffer == offload.buffer, rank,
          "collects other blocks than it has offloaded");
  require(!plan.layout.sectioned && offload.buffer != Buffer::work && offload.blocks.count > 0 &&
              offload.blocks.count <= plan.layout.blocks &&
              offload.blocks.first <= plan.layout.blocks - offload.blocks.count,
          rank, "offloads blocks that are not in the vector");
  return marks[0];
}

void check_team(std::span<const Plan> plans, std::span<const Cursor> offloads, Rank rank) {
  const Aggregation& own = *plans[rank].aggregation;
  const Blocks range = offloads[rank].blocks();
  require(own.host < own.team.size() && own.team[own.host] == rank, rank, "is not in its own team");
  require(own.order != FoldOrder::ring || range.count <= own.team.size(), rank,
          "offloads more blocks than a ring has hosts to start from");
  for (Rank host = 0; const Rank member : own.team) {
    require(member < plans.size() && plans[member].aggregation, rank,
            "has rank {} in its team, which does not offload", member);
    const Aggregation& other = *plans[member].aggregation;
    // Each member is compared with the first, and the first with each.
    const bool has_same_team = (own.host > 0 && host > 0) || other.team == own.team;
    require(has_same_team && other.host == host++, rank, "has another team than rank {}", member);
    require(other.order == own.order, rank, "folds in another order than rank {}", member);
    require(other.share == own.share && other.shares == own.shares, rank,
            "has another share than rank {}", member);
    require(offloads[member].blocks() == range, rank, "offloads other blocks than rank {}", member);
  }
}

Plan isolate_plan(const Plan& whole, Rank rank, Cursor cursor) {
  const Aggregation& aggregation = *whole.aggregation;
  const Buffer operand = cursor.step().buffer;
  const Blocks range = cursor.blocks();
  const auto host_of = [&](Rank peer) {
    const auto found = std::ranges::find(aggregation.team, peer);
    require(found != aggregation.team.end(), rank, "talks to rank {} outside its team", peer);
    return static_cast<Rank>(found - aggregation.team.begin());
  };

  PlanBuilder start;
  start.lay_out({.blocks = range.count, .widest = whole.layout.widest});
  // A message to itself puts the operand where the steps expect it.
  for (std::uint32_t block = 0; operand == Buffer::output && block < range.count; ++block) {
    start.receive(aggregation.host, in_output(block));
    start.send(aggregation.host, in_input(block));
    start.wait();
  }
  Plan plan = std::move(start).finish();

  for (cursor.advance(); cursor.step().action != Action::collect; cursor.advance()) {
    Step& step = plan.steps.emplace_back(cursor.step());
    if (step.action == Action::wait) continue;
    step.blocks = {cursor.blocks().first - range.first, step.blocks.count};
    require(step.blocks.first < range.count && step.blocks.count <= range.count - step.blocks.first,
            rank, "touches block {}, which it has not offloaded", cursor.blocks().first);
    require(aggregation.order != FoldOrder::ring || step.blocks.count == 1, rank,
            "takes several blocks at once, although each of a ring's is cut");
    // What the steps left there would be missing wherever aggregators have done their work.
    require(step.action == Action::borrow || step.target == Buffer::output, rank,
            "writes to its work buffer before it collects");
    if (step.action == Action::receive || step.action == Action::borrow) {
      step.index = host_of(step.index);
      continue;
    }
    require(step.buffer == operand || step.buffer == Buffer::output, rank,
            "reads another buffer than it has offloaded");
    if (step.action == Action::send) {
      step.index = static_cast<std::uint32_t>(plan.peers.size());
      for (const Rank peer : whole.peers_of(cursor.step())) plan.peers.push_back(host_of(peer));
    }
  }
  return plan;
}

}  // namespace

std::vector<OffloadedSteps> isolate_offloaded_steps(std::span<const Plan> plans) {
  std::vector<Cursor> offloads;
  for (Rank rank = 0; rank < plans.size(); ++rank) {
    offloads.push_back(find_offload(plans[rank], rank));
  }
  std::vector<Rank> firsts;
  for (Rank rank = 0; rank < plans.size(); ++rank) {
    if (!plans[rank].aggregation) continue;
    check_team(plans, offloads, rank);
    if (plans[rank].aggregation->host == 0) firsts.push_back(rank);
  }

  std::vector<OffloadedSteps> teams(firsts.size());
  for (const Rank first : firsts) {
    const Aggregation& aggregation = *plans[first].aggregation;
    // An aggregator tells a group's teams apart by their shares.
    require(aggregation.shares == teams.size() && aggregation.share < teams.size() &&
                teams[aggregation.share].plans.empty(),
            first, "has a team that is not numbered as one of {}", teams.size());
    OffloadedSteps& team = teams[aggregation.share];
    team.order = aggregation.order;
    team.share = aggregation.share;
    for (const Rank member : aggregation.team) {
      team.plans.push_back(isolate_plan(plans[member], member, offloads[member]));
    }
  }
  return teams;
}

}  // namespace sharp
