#include "engine/wireup/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <vector>

#include "base/digest.hpp"
#include "lane/costs.hpp"
#include "plan/cost.hpp"

#include "engine/wireup/locality_survey.hpp"
#include "topo/affinity.hpp"

namespace sharp {
namespace {

WireupTag tag_of(LaneKind kind, WireupTag first = WireupTag::lanes) {
  return static_cast<WireupTag>(code(first) + code(kind));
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
  SharedSettings shared{0,
                        static_cast<std::uint32_t>(rules.value()),
                        static_cast<std::uint32_t>(settings.verbs_threshold.value_or(UINT32_MAX)),
                        code(settings.reproducible),
                        code(settings.streaming_threshold <= kShortestUncachedOfFew),
                        0};
  lanes.for_each([&](const Lane& lane) {
    shared.max_connections =
        std::max(shared.max_connections, static_cast<std::uint16_t>(lane.max_connections()));
  });
  for (const LaneKind kind : settings.lanes) {
    shared.lanes = static_cast<std::uint32_t>(shared.lanes * kMaxLaneKinds + index(kind));
  }
  table.add(WireupTag::settings, bytes_of(shared));

  if (settings.verbs.owner_has_rdma) {
    table.add(WireupTag::owner_has_rdma, bytes_of(std::uint8_t{1}));
  }

  // Every member has these two lanes, and they need no address.
  lanes.for_each([&](const Lane& lane) {
    if (&lane == &lanes.setup() || &lane == &lanes.loopback()) return;
    table.add(tag_of(lane.kind()), bytes_of(lane.address()));
  });
  lanes.for_each([&](const Lane& lane) {
    if (!lane.capabilities().inter_host) return;
    const LinkSpeed speed = lane.speed().overridden_by(settings.link);
    if (speed != LinkSpeed{}) table.add(tag_of(lane.kind(), WireupTag::speeds), bytes_of(speed));
  });
  if (lanes.has_single_copy()) {
    const auto bits = static_cast<std::uint8_t>(std::bit_width(settings.single_copy.threshold - 1));
    table.add(WireupTag::single_copy, bytes_of(bits));
  }
  const std::vector<unsigned> cores = settings.cores ? *settings.cores : bound_cores();
  if (!cores.empty()) table.add(WireupTag::binding, bytes_of(binding_of(cores)));
}

void describe_aggregators(WireupTable& table, const Aggregators& aggregators, Rank rank) {
  if (aggregators.list.empty()) return;
  Digest digest;
  digest.add(code(aggregators.options->mode));
  for (const Aggregators::Entry& entry : aggregators.list) digest.add(entry.name);
  table.add(WireupTag::aggregators, bytes_of(digest.value()));
  if (rank == 0) table.add(WireupTag::job_key, bytes_of(aggregators.key));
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
  require_same(table, "FI_SHARP_AGGREGATORS or FI_SHARP_AGGREGATION",
               [&](Rank rank) { return table.field<std::uint64_t>(rank, WireupTag::aggregators); });
}

Shape shape_of(const WireupTable& table, std::span<const Locality> localities) {
  std::vector<std::uint64_t> hosts;
  hosts.reserve(table.size());
  for (Rank rank = 0; rank < table.size(); ++rank) hosts.push_back(table[rank].host);
  return Shape(hosts, localities);
}

Copying agreed_copying(const WireupTable& table, bool has_single_copy) {
  Copying copying{.all_stream = true, .single_copy_threshold = has_single_copy ? 0 : SIZE_MAX};
  for (Rank rank = 0; rank < table.size(); ++rank) {
    const auto bits = table.field<std::uint8_t>(rank, WireupTag::single_copy);
    copying.all_stream = copying.all_stream && settings_of(table, rank).streams != 0;
    copying.single_copy_threshold = std::max(
        copying.single_copy_threshold, bits > 0 && bits < 64 ? std::size_t{1} << bits : SIZE_MAX);
  }
  return copying;
}

// Up to the verbs lane's eager limit both lanes copy. An owner on RDMA is then as fast, and can
// deliver a message to a member that is not in sharp, where a new connection would wait for it.
std::size_t agreed_threshold(const WireupTable& table, const Settings& settings) {
  if (settings.verbs_threshold) return *settings.verbs_threshold;
  for (Rank rank = 0; rank < table.size(); ++rank) {
    if (table.field<std::uint8_t>(rank, WireupTag::owner_has_rdma) == 0) return 0;
  }
  return kVerbsCosts.eager_limit + 1;
}

LinkSpeed slowest_links(const WireupTable& table, LaneKind kind) {
  LinkSpeed slowest;
  for (Rank rank = 0; rank < table.size(); ++rank) {
    slowest.merge(table.field<LinkSpeed>(rank, tag_of(kind, WireupTag::speeds)));
  }
  return slowest;
}

TransferCosts agreed_costs(const Lanes& lanes, LaneKind kind, const WireupTable& table,
                           std::size_t short_below) {
  TransferCosts costs = lanes[kind].costs();
  if (!capabilities_of(kind).pools_connections) return costs;
  costs.max_connections = UINT16_MAX;
  for (Rank rank = 0; rank < table.size(); ++rank) {
    if (const std::size_t size = settings_of(table, rank).max_connections; size > 0) {
      costs.max_connections = std::min(costs.max_connections, size);
    }
  }
  const TransferCosts setup =
      slowest_links(table, lanes.setup().kind()).applied_to(lanes.setup().costs());
  costs.diverted = {short_below, setup.latency_ns, setup.message_ns, setup.byte_ps,
                    setup.eager_limit};
  return costs;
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
  const std::uint8_t any_flags = flags | other.flags;
  const std::uint8_t any_needs_trial = needs_trial | other.needs_trial;
  const auto weight = [](const Vote& vote) {
    return std::tuple(vote.veto == Status::ok, vote.reporter);
  };
  if (weight(other) < weight(*this)) *this = other;
  flags = any_flags;
  needs_trial = any_needs_trial;
}

}  // namespace sharp
