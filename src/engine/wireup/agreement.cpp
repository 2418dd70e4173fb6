#include "engine/wireup/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/digest.hpp"
#include "plan/cost.hpp"

namespace sharp {
namespace {

template <class Field>
void require_same(std::span<const WireupInfo> cards, Field WireupInfo::* field,
                  std::string_view what) {
  const auto other = std::ranges::find_if(
      cards, [&](const WireupInfo& card) { return card.*field != cards.front().*field; });
  if (other != cards.end()) {
    throw Error(Status::mismatch, "{} differs between rank 0 and rank {}; make it the same on all",
                what, other - cards.begin());
  }
}

// The first listed lane that all of `users` have.
LaneKind first_usable(const Services& services, std::span<const WireupInfo> cards,
                      std::span<const Rank> users, bool across_hosts,
                      const LaneFailures& failures) {
  const Lanes& own = *services.board.lanes;
  std::vector<std::string> reasons;
  for (const LaneKind kind : services.settings->lanes) {
    const auto lacking = std::ranges::find_if(
        users, [&](Rank rank) { return cards[rank].lane_addresses[index(kind)] == 0; });
    if (across_hosts && kind == LaneKind::shm) {
      reasons.emplace_back("shm does not leave its host");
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
}

}  // namespace

WireupInfo make_card(const Services& services, GroupId group) {
  WireupInfo card{.group = group,
                  .host = services.host,
                  .verbs_threshold = static_cast<std::uint32_t>(services.settings->verbs_threshold),
                  .liveness = services.liveness->address()};

  if (services.board.tracer->has_file()) card.clock = services.clock;

  for (const LaneKind kind : services.settings->lanes) {
    card.lanes_setting = static_cast<std::uint16_t>(card.lanes_setting * kLaneKinds + index(kind));
  }

  Digest rules;
  for (const AlgorithmRule& rule : services.settings->algorithm_rules) {
    rules.add(rule.collective ? name(*rule.collective) : "")
        .add(rule.min_bytes)
        .add(rule.max_bytes)
        .add(rule.algorithm->name);
  }
  card.algo_setting = static_cast<std::uint32_t>(rules.value());
  card.reproducible = services.settings->reproducible ? 1 : 0;
  card.streams = services.settings->streaming_threshold <= kShortestUncached ? 1 : 0;

  services.board.lanes->for_each(
      [&](const Lane& lane) { card.lane_addresses[index(lane.kind())] = lane.address(); });
  return card;
}

void check_cards(std::span<const WireupInfo> cards) {
  require_same(cards, &WireupInfo::wire_version, "the release of sharp (its wire version)");
  require_same(cards, &WireupInfo::lanes_setting, "FI_SHARP_LANES");
  require_same(cards, &WireupInfo::algo_setting, "FI_SHARP_ALGO");
  require_same(cards, &WireupInfo::reproducible, "FI_SHARP_REPRODUCIBLE");
  require_same(cards, &WireupInfo::verbs_threshold, "FI_SHARP_VERBS_THRESHOLD");
}

bool have_clocks_to_align(std::span<const WireupInfo> cards) {
  const std::uint64_t one = std::ranges::max(cards, {}, &WireupInfo::clock).clock;
  return std::ranges::any_of(
      cards, [&](const WireupInfo& card) { return card.clock != 0 && card.clock != one; });
}

LaneChoice choose_lanes(const Services& services, std::span<const WireupInfo> cards,
                        const Shape& shape, const LaneFailures& failures) {
  std::vector<Rank> everybody;
  std::vector<Rank> with_neighbours;
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    everybody.insert(everybody.end(), host.begin(), host.end());
    if (host.size() > 1) with_neighbours.insert(with_neighbours.end(), host.begin(), host.end());
  }

  LaneChoice choice;
  if (shape.has_shared_host()) {
    choice.local = choice.remote = first_usable(services, cards, with_neighbours, false, failures);
  }
  if (shape.hosts() > 1) choice.remote = first_usable(services, cards, everybody, true, failures);
  if (!shape.has_shared_host()) choice.local = choice.remote;
  return choice;
}

void Vote::merge(const Vote& other) {
  const std::uint8_t any_new_links = has_new_links | other.has_new_links;
  const auto weight = [](const Vote& vote) {
    return std::tuple(vote.veto == Status::ok, vote.complainant);
  };
  if (weight(other) < weight(*this)) *this = other;
  has_new_links = any_new_links;
}

}  // namespace sharp
