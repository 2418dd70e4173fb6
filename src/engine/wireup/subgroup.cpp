#include "engine/wireup/subgroup.hpp"

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/digest.hpp"

namespace sharp {
namespace {

Rank find_rank_among(std::span<const std::size_t> members, const Group& parent) {
  std::vector<bool> is_listed(parent.size());
  for (const std::size_t member : members) {
    if (member >= parent.size()) {
      throw Error(Status::invalid, "a subgroup lists rank {}, but its parent has {} members",
                  member, parent.size());
    }
    if (is_listed[member]) throw Error(Status::invalid, "a subgroup lists rank {} twice", member);
    is_listed[member] = true;
  }
  if (!is_listed[parent.rank()]) {
    throw Error(Status::invalid, "rank {} is not in the subgroup, and only members may make it",
                parent.rank());
  }
  return static_cast<Rank>(std::ranges::find(members, parent.rank()) - members.begin());
}

bool is_whole_in_order(std::span<const std::size_t> members, const Group& parent) {
  return std::ranges::equal(members, std::views::iota(std::size_t{0}, std::size_t{parent.size()}));
}

// As choose_lanes() has it: a group that needs only one lane has that one twice.
LaneChoice lanes_of_part(LaneChoice whole, const Shape& part) {
  if (part.size() == 1) return {};
  return {part.has_shared_host() ? whole.local : whole.remote,
          part.hosts() > 1 ? whole.remote : whole.local};
}

}  // namespace

Subgroup::Subgroup(const Group& of, std::span<const std::size_t> members, std::uint64_t key)
    : parent(&of), size(of.size()), rank(of.rank()) {
  Digest sum;
  sum.add(of.identity());
  if (!members.empty() && !is_whole_in_order(members, of)) {
    rank = find_rank_among(members, of);
    ranks = members;
    size = static_cast<Rank>(members.size());
    for (const std::size_t member : members) sum.add(member);
  }
  digest = sum.value();
  identity = sum.add(key).value();
}

void Subgroup::open(Group& group, JoinContext& context, SubsetCache& subsets) const {
  Subset& subset = subsets[digest % subsets.size()];
  if (!ranks.empty() && (subset.digest != digest || !subset.plans)) {
    Shape shape = parent->plans().shape().part(ranks);
    const LaneChoice lanes = lanes_of_part(parent->lanes(), shape);
    const Shape& whole = parent->plans().shape();
    shape.set_costs(shape.size() > 1 ? whole.local_costs() : context.lanes->loopback().costs(),
                    whole.remote_costs());
    subset = {digest, lanes, context.plans.find(shape, rank, *context.settings)};
  }
  const LaneChoice lanes = ranks.empty() ? parent->lanes() : subset.lanes;
  // A program may make a subgroup for each collective, so this is not one of the rare events that
  // are recorded while tracing is off.
  Span record;
  if (Tracer& tracer = context.lanes->tracer(); tracer.is_on()) {
    record = tracer.begin(SHARP_TRACE_GROUP, tracer.now(), [&](Record& fresh) {
      fresh.as.group = {identity,          identity,          rank, size, SHARP_TRACE_NO_RANK,
                        code(lanes.local), code(lanes.remote)};
    });
  }
  group.open_within(*parent, ranks, identity, lanes,
                    ranks.empty() ? parent->shared_plans() : subset.plans, std::move(record));
}

}  // namespace sharp
