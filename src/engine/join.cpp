#include "engine/join.hpp"

#include <algorithm>

#include "base/digest.hpp"

namespace sharp {
namespace {

std::vector<Link*> setup_links(Lane& lane, std::span<const MemberAddress> members) {
  std::vector<Link*> links;
  links.reserve(members.size());
  for (const MemberAddress& member : members) {
    links.push_back(&lane.link({member.name, member.fabric_address, 0}));
  }
  return links;
}

}  // namespace

std::uint64_t join_identity(std::span<const MemberAddress> members, Bytes key) {
  Digest digest;
  digest.add(key);
  for (const MemberAddress& member : members) digest.add(member.name);
  return digest.value();
}

Join::Join(Services& services, JoinMail& mail, std::uint64_t identity,
           std::span<const MemberAddress> members, Rank rank, GroupId group)
    : services_(&services),
      identity_(identity),
      members_(members.begin(), members.end()),
      rank_(rank),
      group_(group),
      exchange_(mail, identity, setup_links(services.board.lanes->setup(), members), rank),
      cards_(members.size(), make_card(services, group)) {
  Tracer& tracer = *services.board.tracer;
  record_ = tracer.begin(SHARP_TRACE_JOIN, tracer.now(), [&](Record& record) {
    record.as.group = {0, identity, rank, exchange_.size(), SHARP_TRACE_NO_RANK, 0, 0};
  });
}

bool Join::advance() {
  if (suspended_) return false;
  try {
    return run_stages();
  } catch (const Error& error) {
    failure_ = own_veto_ = error;
    suspended_ = true;
    return false;
  }
}

bool Join::run_stages() {
  while (true) {
    switch (stage_) {
      case Stage::cards:
        if (!gather_cards()) return false;
        stage_ = Stage::clocks;
        break;
      case Stage::clocks:
        if (!survey_clocks()) return false;
        choose();
        break;
      case Stage::offer:
        if (!offer()) return false;
        begin_vote();
        break;
      case Stage::vote:
        if (!vote()) return false;
        act_on_vote();
        break;
      case Stage::ended: return true;
    }
  }
}

// While they are gathered, the cards run from this rank's own upwards.
bool Join::gather_cards() {
  const std::span cards(cards_);
  while (!exchange_.lap_done()) {
    const Rank known = exchange_.distance();
    const Rank count = std::min(known, exchange_.size() - known);
    if (!exchange_.step(std::as_bytes(cards.first(count)),
                        std::as_writable_bytes(cards.subspan(known, count)))) {
      return false;
    }
  }
  std::ranges::rotate(cards_, cards_.end() - rank_);

  std::vector<std::uint64_t> hosts(cards_.size());
  std::ranges::transform(cards_, hosts.begin(), &Card::host);
  shape_ = Shape(hosts);
  return true;
}

bool Join::survey_clocks() {
  if (!have_clocks_to_align(cards_)) return true;
  if (!clocks_.advance(exchange_, *services_->platform)) return false;
  for (const auto& [rank, delay] : clocks_.least_delays()) {
    if (cards_[rank].clock != cards_[rank_].clock) {
      services_->topology.note_clock(members_[rank].name, delay);
    }
  }
  return true;
}

void Join::choose() {
  vote_ = {};
  try {
    check_cards(cards_);
    membership_.lanes = choose_lanes(*services_, cards_, shape_, lane_failures_);
    offers_made_ = 0;
    stage_ = Stage::offer;
  } catch (const Error& error) {
    // All members get here. Each keeps its own words, since it may know more of the cause.
    failure_ = own_veto_ = error;
    begin_vote();
  }
}

bool Join::offer() {
  for (; offers_made_ < exchange_.size(); ++offers_made_) {
    Lane& lane = lane_to(offers_made_);
    try {
      const Lane::Offer offer = lane.offer(contact(offers_made_));
      if (offer == Lane::Offer::again) {
        lane.accept_offers();
        return false;
      }
      if (offer == Lane::Offer::made) vote_.has_new_links = 1;
    } catch (const Error& error) {
      complain_of(lane.kind(), error);
      break;
    }
  }
  return true;
}

void Join::take_up_links() {
  membership_.routes.clear();
  for (Rank rank = 0; rank < exchange_.size(); ++rank) {
    Lane& lane = lane_to(rank);
    try {
      Channel::Route route{&lane.link(contact(rank)), cards_[rank].group};
      const Settings& settings = *services_->settings;
      if (lane.kind() == LaneKind::verbs &&
          std::ranges::count(settings.lanes, LaneKind::peer) > 0) {
        route.short_link = &exchange_.link(rank);
        route.short_below = settings.verbs_threshold;
      }
      if (lane.kind() == LaneKind::shm || lane.kind() == LaneKind::ucx) {
        services_->topology.note_connection(lane.kind(), members_[rank].name);
      }
      membership_.routes.push_back(route);
    } catch (const Error& error) {
      complain_of(lane.kind(), error);
      return;
    }
  }
}

void Join::complain_of(LaneKind lane, const Error& error) {
  vote_.complainant = rank_;
  vote_.failed_lane = lane;
  vote_.reason = Reason(fmt::format("{} failed on rank {} ({})", name(lane), rank_, error.what()));
  services_->platform->warn(fmt::format("{}, so the group will not use it", vote_.reason.text()));
}

void Join::begin_vote() {
  if (own_veto_) {
    vote_ = {
        .complainant = rank_, .veto = own_veto_->status(), .reason = Reason(own_veto_->what())};
  }
  exchange_.begin_lap();
  stage_ = Stage::vote;
}

bool Join::vote() {
  while (!exchange_.lap_done()) {
    if (!exchange_.step(bytes_of(vote_), std::as_writable_bytes(std::span(&incoming_, 1)))) {
      return false;
    }
    vote_.merge(incoming_);
  }
  return true;
}

void Join::act_on_vote() {
  const Vote result = std::exchange(vote_, {});
  if (result.veto != Status::ok) {
    if (!failure_) failure_ = Error(result.veto, "{}", result.reason.text());
    stage_ = Stage::ended;
  } else if (result.complainant != Vote::kNobody) {
    lane_failures_[index(result.failed_lane) % kLaneKinds] = result.reason.text();
    choose();
  } else {
    take_up_links();
    if (result.has_new_links != 0) {
      begin_vote();
    } else {
      conclude();
    }
  }
}

void Join::conclude() {
  stage_ = Stage::ended;
  if (vote_.complainant != Vote::kNobody) {
    failure_ = Error(Status::unreachable, "{}", vote_.reason.text());
    return;
  }
  failure_.reset();  // A send has failed and then worked, too late for a veto.
  const Lanes& lanes = *services_->board.lanes;
  shape_.set_lanes(lanes[membership_.lanes.local].costs(), lanes[membership_.lanes.remote].costs());
  membership_.plans = services_->plans.find(shape_, rank_, *services_->settings);
  membership_.identity = Digest().add(identity_).add(cards_.front().group).value();
  for (Rank distance = 1; distance < exchange_.size(); distance *= 2) {
    const Rank neighbour = exchange_.before(distance);
    membership_.neighbours.push_back({&exchange_.link(neighbour), cards_[neighbour].group});
  }
}

void Join::open(Group& group) {
  const sharp_trace_group body{membership_.identity,
                               identity_,
                               rank_,
                               exchange_.size(),
                               SHARP_TRACE_NO_RANK,
                               code(membership_.lanes.local),
                               code(membership_.lanes.remote)};
  if (record_) record_->as.group = body;
  record_.end(Status::ok);
  Tracer& tracer = *services_->board.tracer;
  group.open(std::move(membership_), tracer.begin(SHARP_TRACE_GROUP, tracer.now(),
                                                  [&](Record& record) { record.as.group = body; }));
}

Lane& Join::lane_to(Rank rank) const {
  const bool local = shape_.host_of(rank) == shape_.host_of(rank_);
  const LaneKind other = local ? membership_.lanes.local : membership_.lanes.remote;
  return (*services_->board.lanes)[rank == rank_ ? LaneKind::self : other];
}

Contact Join::contact(Rank rank) const {
  return {members_[rank].name, members_[rank].fabric_address,
          cards_[rank].lane_addresses[index(lane_to(rank).kind())], &exchange_.link(rank)};
}

std::optional<Error> Join::check_clock(Time now, std::uint64_t activity) {
  if (record_) record_->as.group.awaited = exchange_.awaited();
  return watch_.check(
      *services_->platform, now, services_->settings->timeout, activity,
      [&] {
        return fmt::format(
            "the join on rank {} of {} is still waiting for rank {}, which must list the same "
            "members in the same order",
            rank_, exchange_.size(), exchange_.awaited());
      },
      [] { return ""; });
}

}  // namespace sharp
