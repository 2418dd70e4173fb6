#include "algo/domains.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "algo/patterns.hpp"

namespace sharp {
namespace {

// Those of `inner` from `first` to `end`, which must both be among them.
std::span<const Rank> starts_between(std::span<const Rank> inner, Rank first, Rank end) {
  return {std::ranges::lower_bound(inner, first), std::ranges::upper_bound(inner, end)};
}

// Cuts the children of each outer domain into as few equal groups as a round can take.
std::vector<Rank> group_children(std::span<const Rank> inner, std::span<const Rank> outer) {
  std::vector<Rank> starts;
  for (std::size_t domain = 0; domain + 1 < outer.size(); ++domain) {
    const std::span<const Rank> children = starts_between(inner, outer[domain], outer[domain + 1]);
    const std::size_t count = children.size() - 1;
    const std::size_t groups = (count - 1) / kWidestTeam + 1;
    for (std::size_t group = 0; group < groups; ++group) {
      starts.push_back(children[group * count / groups]);
    }
  }
  starts.push_back(outer.back());
  return starts;
}

std::vector<std::uint32_t> sections_of(const Domains::Family& family, std::uint32_t offset) {
  std::vector<std::uint32_t> starts;
  for (const Rank start : family.starts) starts.push_back(offset + start);
  return starts;
}

}  // namespace

Domains::Domains(const Shape& shape, Team team)
    : team_(std::move(team)), starts_{std::vector<Rank>(team_.size() + 1)} {
  std::iota(starts_[0].begin(), starts_[0].end(), 0);
  for (std::size_t level = index(Level::cache); level <= index(Level::host); ++level) {
    std::vector<Rank> starts{0};
    for (Rank member = 1; member < team_.size(); ++member) {
      const Level crossing = shape.crossing(team_[member - 1], team_[member]);
      if (crossing != Level::none && index(crossing) >= level) starts.push_back(member);
    }
    starts.push_back(team_.size());
    add_level(std::move(starts));
  }
  add_level({0, team_.size()});
}

void Domains::add_level(std::vector<Rank> starts) {
  while (starts_.back() != starts) starts_.push_back(group_children(starts_.back(), starts));
}

std::span<const Rank> Domains::children(std::size_t level, Rank member) const {
  const auto end = std::ranges::upper_bound(starts_[level], member);
  return starts_between(starts_[level - 1], end[-1], *end);
}

Rank Domains::widest(std::size_t level) const {
  std::size_t most = 0;
  for (const Rank first : std::span(starts_[level]).first(starts_[level].size() - 1)) {
    most = std::max(most, children(level, first).size() - 1);
  }
  return static_cast<Rank>(most);
}

std::vector<Domains::Family> Domains::families() const {
  std::vector<Family> families;
  for (std::size_t level = 1; level <= depth(); ++level) {
    Family family{{}, children(level, team_.me)};
    for (const Rank first : family.starts.first(family.starts.size() - 1)) {
      if (first == team_.me) family.leaders.me = family.leaders.size();
      family.leaders.ranks.push_back(team_[first]);
    }
    const bool leads = family.leaders.me == 0;
    if (family.leaders.size() > 1) families.push_back(std::move(family));
    if (!leads) break;
  }
  return families;
}

void reduce_up(PlanBuilder& plan, std::span<const Domains::Family> families, Blocks blocks) {
  for (const Domains::Family& family : families) {
    reduce_to_first(plan, family.leaders, kWidestTeam, blocks);
  }
}

void spread_down(PlanBuilder& plan, std::span<const Domains::Family> families, Blocks blocks) {
  std::vector<Rank> children;
  for (const auto& [leaders, starts] : std::views::reverse(families)) {
    if (leaders.me == 0) {
      children.insert(children.end(), leaders.ranks.begin() + 1, leaders.ranks.end());
    } else {
      plan.receive(leaders[0], blocks);
      plan.wait();
    }
  }
  if (children.empty()) return;
  plan.send(children, blocks);
  plan.wait();
}

void gather_up(PlanBuilder& plan, std::span<const Domains::Family> families, std::uint32_t offset) {
  for (const Domains::Family& family : families) {
    gather_to_first(plan, family.leaders, kWidestTeam, sections_of(family, offset));
  }
}

void scatter_down(PlanBuilder& plan, std::span<const Domains::Family> families,
                  std::uint32_t offset) {
  for (const Domains::Family& family : std::views::reverse(families)) {
    scatter_from_first(plan, family.leaders, kWidestTeam, sections_of(family, offset));
  }
}

}  // namespace sharp
