#include "engine/wireup/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/digest.hpp"
#include "plan/cost.hpp"

namespace sharp {
namespace {

WireupTag tag_of(LaneKind kind) {
  return static_cast<WireupTag>(code(WireupTag::lanes) + code(kind));
}

SharedSettings settings_of(const WireupTable& table, Rank rank) {
  return table.field<SharedSettings>(rank, WireupTag::settings);
}

template <class Read>
void require_same(const WireupTable& table, std::string_view what, Read read) {
  const auto first = read(0);
  for (Rank rank = 1; rank < table.size(); ++rank) {
    if (read(rank) == first) continue;
    throw Error(Status::mismatch, "{} differs between rank 0 and rank {}; make it the same on all",
                what, rank);
  }
}

}  // namespace

void describe_self(WireupTable& table, const Settings& settings, const Lanes& lanes,
                   const LivenessAddress& liveness) {
  // First, so that it is in the head: a join that stalls in its first pass needs it.
  table.add(WireupTag::liveness, bytes_of(liveness));

  Digest rules;
  for (const AlgorithmRule& rule : settings.algorithm_rules) {
    rules.add(rule.collective ? name(*rule.collective) : "")
        .add(rule.min_bytes)
        .add(rule.max_bytes)
        .add(rule.algorithm->name);
  }
  SharedSettings shared{0, static_cast<std::uint32_t>(rules.value()),
                        static_cast<std::uint32_t>(settings.verbs_threshold),
                        code(settings.reproducible),
                        code(settings.streaming_threshold <= kShortestUncached)};
  for (const LaneKind kind : settings.lanes) {
    shared.lanes = static_cast<std::uint32_t>(shared.lanes * kMaxLaneKinds + index(kind));
  }
  table.add(WireupTag::settings, bytes_of(shared));

  // Every member has these two lanes, and they need no address.
  lanes.for_each([&](const Lane& lane) {
    if (&lane == &lanes.setup() || &lane == &lanes.loopback()) return;
    table.add(tag_of(lane.kind()), bytes_of(lane.address()));
  });
}

std::uint64_t lane_address(const WireupTable& table, Rank rank, LaneKind kind) {
  return table.field<std::uint64_t>(rank, tag_of(kind));
}

void check_agreement(const WireupTable& table) {
  require_same(table, "the release of sharp (its wire version)",
               [&](Rank rank) { return table[rank].wire_version; });
  const auto require_setting = [&](std::string_view variable, auto field) {
    require_same(table, variable, [&](Rank rank) { return settings_of(table, rank).*field; });
  };
  require_setting("FI_SHARP_LANES", &SharedSettings::lanes);
  require_setting("FI_SHARP_ALGO", &SharedSettings::algorithms);
  require_setting("FI_SHARP_REPRODUCIBLE", &SharedSettings::reproducible);
  require_setting("FI_SHARP_VERBS_THRESHOLD", &SharedSettings::verbs_threshold);
}

Shape shape_of(const WireupTable& table) {
  std::vector<std::uint64_t> hosts;
  bool all_stream = true;
  for (Rank rank = 0; rank < table.size(); ++rank) {
    hosts.push_back(table[rank].host);
    all_stream = all_stream && settings_of(table, rank).streams != 0;
  }
  Shape shape(hosts);
  shape.set_all_stream(all_stream);
  return shape;
}

bool have_clocks_to_align(const WireupTable& table) {
  std::uint64_t seen = 0;
  for (Rank rank = 0; rank < table.size(); ++rank) {
    if (seen == 0) seen = table[rank].clock;
    if (table[rank].clock != 0 && table[rank].clock != seen) return true;
  }
  return false;
}

LaneChoice choose_lanes(std::span<const LaneKind> listed, const Lanes& own,
                        const WireupTable& table, const Shape& shape,
                        const LaneFailures& failures) {
  const auto first_usable = [&](std::span<const Rank> users, bool across_hosts) {
    std::vector<std::string> reasons;
    for (const LaneKind kind : listed) {
      const auto lacking = std::ranges::find_if(users, [&](Rank rank) {
        return kind != own.setup().kind() && lane_address(table, rank, kind) == 0;
      });
      if (across_hosts && !capabilities_of(kind).inter_host) {
        reasons.push_back(fmt::format("{} does not leave its host", name(kind)));
      } else if (lacking != users.end() && own.find(kind) == nullptr) {
        reasons.push_back(fmt::format("{} is off ({})", name(kind), own.why_off(kind)));
      } else if (lacking != users.end()) {
        reasons.push_back(fmt::format("{} is off on rank {}", name(kind), *lacking));
      } else if (!failures[index(kind)].empty()) {
        reasons.push_back(failures[index(kind)]);
      } else {
        return kind;
      }
    }
    throw Error(Status::unreachable, "no lane in FI_SHARP_LANES reaches the members on {}: {}",
                across_hosts ? "other hosts" : "the same host", fmt::join(reasons, "; "));
  };

  std::vector<Rank> everybody;
  std::vector<Rank> with_neighbours;
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    everybody.insert(everybody.end(), host.begin(), host.end());
    if (host.size() > 1) with_neighbours.insert(with_neighbours.end(), host.begin(), host.end());
  }

  LaneChoice choice;
  if (shape.has_shared_host()) choice.local = choice.remote = first_usable(with_neighbours, false);
  if (shape.hosts() > 1) choice.remote = first_usable(everybody, true);
  if (!shape.has_shared_host()) choice.local = choice.remote;
  return choice;
}

void Vote::merge(const Vote& other) {
  const std::uint8_t any_new_links = has_new_links | other.has_new_links;
  const auto weight = [](const Vote& vote) {
    return std::tuple(vote.veto == Status::ok, vote.reporter);
  };
  if (weight(other) < weight(*this)) *this = other;
  has_new_links = any_new_links;
}

}  // namespace sharp
