#include "algo/share_trees.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "algo/patterns.hpp"

namespace sharp {
namespace {

Rank child_with(std::span<const Rank> children, Rank member) {
  return static_cast<Rank>(std::ranges::upper_bound(children, member) - children.begin() - 1);
}

// The blocks of the first piece of some shares. A loop moves on to the others.
Blocks first_piece(Blocks shares, Layout share) {
  return {shares.first * share.blocks, shares.count * share.widest};
}

void for_each_piece(PlanBuilder& plan, Layout share, auto body) {
  plan.loop(share.blocks / share.widest, share.widest, share.blocks, body);
}

}  // namespace

ShareTrees::ShareTrees(const Domains& domains)
    : domains_(&domains), widths_(domains.depth() + 1, 1) {
  for (std::size_t level = domains.depth(); level > 0; --level) {
    widths_[level - 1] = widths_[level] * domains.widest(level);
  }
  schedule();
}

ShareTrees::ShareTrees(const Domains& domains, std::vector<Rank> leaders)
    : domains_(&domains), leaders_(std::move(leaders)), widths_(domains.depth() + 1, 1) {
  widths_.front() = static_cast<std::uint32_t>(leaders_.size());
  schedule();
}

void ShareTrees::schedule() {
  std::vector<Holding> held{{{0, widths_.front()}, false}};
  for (std::size_t level = 1; level <= domains_->depth(); ++level) {
    std::vector<Holding> kept;
    for (const Holding& holding : held) add_rounds(level, holding, kept);
    held = std::move(kept);
  }
  ends_reduced_ = !held.empty() && held.back().is_reduced;
}

void ShareTrees::add_rounds(std::size_t level, Holding holding, std::vector<Holding>& kept) {
  const auto [first, count] = holding.shares;
  const std::span<const Rank> children = domains_->children(level, domains_->team().me);
  Team team{{}, child_with(children, domains_->team().me)};
  for (const Rank child : children.first(children.size() - 1)) {
    team.ranks.push_back(domains_->team()[holder(level - 1, child, first)]);
  }

  std::vector<std::size_t> next_round(team.size(), rounds_.size());
  const std::size_t first_round = rounds_.size();
  for (Blocks part{first, widths_[level]}; part.first < first + count; part.first += part.count) {
    const Rank member = collector(level, children, part.first);
    if (member == team.me) kept.push_back({part, holding.is_reduced || team.size() > 1});
    if (team.size() == 1) continue;
    // A member's consecutive shares go in one message, if that is not too long.
    if (next_round[member] > first_round) {
      Blocks& last = rounds_[next_round[member] - 1].collected[member];
      if (last.first + last.count == part.first && last.count + part.count <= layout().widest) {
        last.count += part.count;
        continue;
      }
    }
    if (next_round[member] == rounds_.size()) {
      rounds_.push_back({team, std::vector<Blocks>(team.size()), holding.is_reduced});
    }
    rounds_[next_round[member]++].collected[member] = part;
  }
}

// Without leaders, children take shares in proportion to their sizes. With leaders, a child takes
// its own leaders' shares. The others go round the domain's leaders if it has enough to keep its
// children busy, and otherwise round the children, starting from the first leader.
Rank ShareTrees::collector(std::size_t level, std::span<const Rank> children,
                           std::uint32_t share) const {
  if (leaders_.empty()) {
    const std::uint64_t parts = widths_[level - 1] / widths_[level];
    const std::uint64_t middle = 2 * (share / widths_[level] % parts) + 1;
    const auto place =
        static_cast<Rank>(middle * (children.back() - children.front()) / (2 * parts));
    return child_with(children, children.front() + place);
  }
  const auto count = static_cast<Rank>(children.size() - 1);
  const auto leaders_before = [&](Rank member) {
    return static_cast<Rank>(std::ranges::lower_bound(leaders_, member) - leaders_.begin());
  };
  const Rank first = leaders_before(children.front());
  const Rank inside = leaders_before(children.back()) - first;
  if (inside == 0) return share % count;
  const auto shares = static_cast<Rank>(leaders_.size());
  const Rank later = (share + shares - first) % shares;
  if (later < inside || inside >= count) {
    return child_with(children, leaders_[first + later % inside]);
  }
  return (child_with(children, leaders_[first]) + later) % count;
}

// Who has this share for the domain at `level` that `member` is in.
Rank ShareTrees::holder(std::size_t level, Rank member, std::uint32_t share) const {
  for (; level > 0; --level) {
    const std::span<const Rank> children = domains_->children(level, member);
    member = children[collector(level, children, share)];
  }
  return member;
}

void ShareTrees::reduce(PlanBuilder& plan, Layout share) const {
  for (const Round& round : rounds_) {
    const Team& team = round.team;
    const Blocks mine = first_piece(round.collected[team.me], share);
    plan.take_as_own(round.is_reduced ? plan.home() : Buffer::input);
    for_each_piece(plan, share, [&] {
      if (mine.count > 0) borrow_from_others(plan, team, mine);
      for (Rank ahead = 1; ahead < team.size(); ++ahead) {
        const Blocks theirs = round.collected[(team.me + ahead) % team.size()];
        if (theirs.count > 0) plan.send(team.ahead(ahead), first_piece(theirs, share));
      }
      plan.wait();
      if (mine.count > 0) plan.reduce(team.me, mine);
    });
  }
  plan.take_as_own(ends_reduced_ ? plan.home() : Buffer::input);
}

void ShareTrees::spread(PlanBuilder& plan, Layout share) const {
  plan.take_as_own(plan.home());
  for (const Round& round : std::views::reverse(rounds_)) {
    const Team& team = round.team;
    for_each_piece(plan, share, [&] {
      for (Rank member = 0; member < team.size(); ++member) {
        const Blocks theirs = first_piece(round.collected[member], share);
        if (member != team.me && theirs.count > 0) plan.receive(team[member], theirs);
      }
      const Blocks mine = first_piece(round.collected[team.me], share);
      if (mine.count > 0) plan.send(team.others(), mine);
      plan.wait();
    });
  }
}

}  // namespace sharp
