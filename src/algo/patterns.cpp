#include "algo/patterns.hpp"

#include <bit>
#include <ranges>
#include <vector>

namespace sharp {
namespace {

constexpr Rank kFoldRadix = 8;

// A parent, which is the first member, and its children at one level of a tree.
struct Family : Team {
  std::uint64_t stride;  // How many members of the whole team each of them stands for.
};

// The levels of the tree at which this rank has a parent or children, from the leaves up.
std::vector<Family> families(const Team& team, Rank radix) {
  std::vector<Family> levels;
  for (std::uint64_t stride = 1; stride < team.size() && team.me % stride == 0; stride *= radix) {
    Family family{team.along(stride, radix), stride};
    if (family.size() > 1) levels.push_back(std::move(family));
  }
  return levels;
}

// The sections of one member of a family, and of all the ranks below it in the tree.
Place sections_below(const Team& team, const Family& family, Rank member,
                     std::span<const std::uint32_t> starts) {
  const std::uint64_t first = team.me - family.me * family.stride + member * family.stride;
  return in_work(
      starts[first],
      starts[std::min<std::uint64_t>(first + family.stride, team.size())] - starts[first]);
}

}  // namespace

void borrow_from_others(PlanBuilder& plan, const Team& team, Blocks blocks, Rank part) {
  for (Rank member = 0; member < team.size(); ++member) {
    if (member != team.me) plan.borrow(team[member], blocks, part);
  }
}

void reduce_to_member(PlanBuilder& plan, const Team& team, Rank radix, Rank collector,
                      Blocks blocks) {
  // The member that collects for some consecutive ones.
  const auto head_of = [&](std::uint64_t first, std::uint64_t count) {
    return collector - first < count ? collector : static_cast<Rank>(first);
  };
  for (std::uint64_t stride = 1; stride < team.size(); stride *= radix) {
    const std::uint64_t first = team.me - team.me % (stride * radix);
    const std::uint64_t end = std::min<std::uint64_t>(first + stride * radix, team.size());
    if (const Rank parent = head_of(first, end - first); parent != team.me) {
      plan.send(team[parent], blocks);
      plan.wait();
      return;
    }
    if (end - first <= stride) continue;
    for (std::uint64_t child = first; child < end; child += stride) {
      if (head_of(child, stride) != team.me) plan.borrow(team[head_of(child, stride)], blocks);
    }
    plan.wait();
    plan.reduce(static_cast<Rank>((team.me - first) / stride), blocks);
  }
}

void reduce_to_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks) {
  reduce_to_member(plan, team, radix, 0, blocks);
}

void spread_from_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks) {
  const std::vector<Family> levels = families(team, radix);
  for (const Team& family : std::views::reverse(levels)) {
    if (family.me == 0) {
      plan.send(family.others(), blocks);
    } else {
      plan.receive(family[0], blocks);
    }
    plan.wait();
  }
}

void gather_to_first(PlanBuilder& plan, const Team& team, Rank radix,
                     std::span<const std::uint32_t> starts) {
  for (const Family& family : families(team, radix)) {
    if (family.me > 0) plan.send(family[0], sections_below(team, family, family.me, starts));
    for (Rank child = 1; family.me == 0 && child < family.size(); ++child) {
      plan.receive(family[child], sections_below(team, family, child, starts));
    }
    plan.wait();
  }
}

void scatter_from_first(PlanBuilder& plan, const Team& team, Rank radix,
                        std::span<const std::uint32_t> starts) {
  const std::vector<Family> levels = families(team, radix);
  for (const Family& family : std::views::reverse(levels)) {
    if (family.me > 0) plan.receive(family[0], sections_below(team, family, family.me, starts));
    for (Rank child = 1; family.me == 0 && child < family.size(); ++child) {
      plan.send(family[child], sections_below(team, family, child, starts));
    }
    plan.wait();
  }
}

void fold_into_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range) {
  const Team column = team.along(core, team.size());
  plan.in_pieces(range, [&](Blocks piece) { reduce_to_first(plan, column, kFoldRadix, piece); });
}

void unfold_from_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range) {
  const Team column = team.along(core, team.size());
  plan.in_pieces(range, [&](Blocks piece) { spread_from_first(plan, column, kFoldRadix, piece); });
}

void reduce_as_doubling_does(PlanBuilder& plan, const Team& team, Blocks range) {
  const Rank core = std::bit_floor(team.size());
  fold_into_core(plan, team, core, range);
  if (team.me < core) reduce_to_first(plan, team.first(core), 2, range);
}

void reduce_scatter(PlanBuilder& plan, const Team& team, Shares shares) {
  if (team.size() == 1) return;
  borrow_from_others(plan, team, shares.of(team.me));
  for (Rank ahead = 1; ahead < team.size(); ++ahead) {
    const Rank member = (team.me + ahead) % team.size();
    plan.send(team[member], shares.of(member));
  }
  plan.wait();
  plan.reduce(team.me, shares.of(team.me));
}

void allgather(PlanBuilder& plan, const Team& team, Shares shares) {
  if (team.size() == 1) return;
  for (Rank member = 0; member < team.size(); ++member) {
    if (member != team.me) plan.receive(team[member], shares.of(member));
  }
  plan.send(team.others(), shares.of(team.me));
  plan.wait();
}

}  // namespace sharp
