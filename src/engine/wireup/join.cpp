#include "engine/wireup/join.hpp"

#include <algorithm>

#include "base/digest.hpp"

namespace sharp {
namespace {

std::vector<PeerId> enrol(ChannelContext& board, std::span<const MemberAddress> members) {
  std::vector<PeerId> peers;
  peers.reserve(members.size());
  for (const MemberAddress& member : members) {
    Link& link = board.lanes->setup().link({member.name, member.fabric_address, 0});
    peers.push_back(board.directory.add(member, link));
  }
  return peers;
}

std::vector<Link*> setup_links(Directory& directory, std::span<const PeerId> peers) {
  std::vector<Link*> links;
  links.reserve(peers.size());
  for (const PeerId peer : peers) links.push_back(directory[peer].setup);
  return links;
}

}  // namespace

MemberList make_member_list(std::span<const MemberAddress> members, Rank rank, Bytes key) {
  Digest digest;
  digest.add(key);
  MemberList list{.key = key.empty() ? 0 : digest.value() | 1,
                  .size = static_cast<Rank>(members.size()),
                  .rank = rank};
  for (const MemberAddress& member : members) {
    digest.add(member.name);
    list.members += Digest().add(member.name).value();
  }
  list.identity = digest.value();
  return list;
}

Join::Join(Services& services, JoinInbox& inbox, const MemberList& list,
           std::span<const MemberAddress> members, GroupId group)
    : services_(&services),
      list_(list),
      members_(enrol(services.board, members)),
      rank_(list.rank),
      exchange_(inbox, list.identity, setup_links(services.board.directory, members_), rank_),
      cards_(members.size(), make_card(services, group)) {
  Tracer& tracer = *services.board.tracer;
  record_ = tracer.begin(SHARP_TRACE_JOIN, tracer.now(), [&](Record& record) {
    record.as.group = {0, list.identity, rank_, list.size, SHARP_TRACE_NO_RANK, 0, 0};
  });
}

bool Join::has_member(const Link& setup) const {
  return std::ranges::any_of(
      members_, [&](PeerId peer) { return services_->board.directory[peer].setup == &setup; });
}

bool Join::advance() {
  if (suspended_ || exchange_.was_refused()) return false;
  try {
    return run_stages();
  } catch (const Error& failure) {
    const Error error = with_likely_cause(failure, *services_->platform, rank_);
    if (exchange_.was_refused()) {
      monitor_for(exchange_.target()).condemn(error, {});
    } else {
      failure_ = own_veto_ = error;
      suspended_ = true;
    }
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
  while (!exchange_.pass_done()) {
    const Rank known = exchange_.distance();
    const Rank count = std::min(known, exchange_.size() - known);
    if (!exchange_.step(std::as_bytes(cards.first(count)),
                        std::as_writable_bytes(cards.subspan(known, count)))) {
      return false;
    }
    for (Rank ahead = known; ahead < known + count; ++ahead) {
      if (cards[ahead].wire_version != WireupInfo::kWireVersion) continue;
      Directory::Entry& entry = member(exchange_.after(ahead));
      if (entry.liveness != cards[ahead].liveness) entry.gone_since.reset();
      entry.liveness = cards[ahead].liveness;
      entry.may_be_replaced = false;
      services_->liveness->meet(entry.liveness);
    }
  }
  std::ranges::rotate(cards_, cards_.end() - rank_);

  std::vector<std::uint64_t> hosts(cards_.size());
  std::ranges::transform(cards_, hosts.begin(), &WireupInfo::host);
  shape_ = Shape(hosts);
  find_host_neighbours();
  shape_.set_all_stream(std::ranges::count(cards_, 0, &WireupInfo::streams) == 0);
  return true;
}

bool Join::survey_clocks() {
  if (!have_clocks_to_align(cards_)) return true;
  if (!clocks_.advance(exchange_, *services_->platform)) return false;
  for (const auto& [rank, delay] : clocks_.least_delays()) {
    if (cards_[rank].clock != cards_[rank_].clock) {
      services_->topology.note_clock(member(rank).address.name, delay);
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
      const Channel::Route route{&lane.link(contact(rank)), cards_[rank].group, members_[rank]};
      if (lane.kind() == LaneKind::shm || lane.kind() == LaneKind::ucx) {
        services_->topology.note_connection(lane.kind(), member(rank).address.name);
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
  services_->platform->inform(vote_.reason.text());
}

void Join::begin_vote() {
  if (own_veto_) {
    vote_ = {
        .complainant = rank_, .veto = own_veto_->status(), .reason = Reason(own_veto_->what())};
  }
  exchange_.begin_pass();
  stage_ = Stage::vote;
}

bool Join::vote() {
  while (!exchange_.pass_done()) {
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
    if (!failure_) {
      failure_ =
          Error(as_failure(static_cast<std::int64_t>(result.veto)), "{}", result.reason.text());
    }
    stage_ = Stage::ended;
  } else if (result.complainant != Vote::kNobody) {
    const auto failed = static_cast<LaneKind>(index(result.failed_lane) % kLaneKinds);
    lane_failures_[index(failed)] = result.reason.text();
    if (Lane* lane = services_->board.lanes->find(failed)) lane->release_unused();
    // Only the member whose complaint has prevailed speaks, so that the job hears it once.
    if (result.complainant == rank_) {
      services_->platform->warn_of(
          fmt::format("failure of {}", name(failed)),
          fmt::format("{}, so the group will not use it", result.reason.text()));
    }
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
  for (const WireupInfo& card : cards_) services_->liveness->vouch_for(card.liveness);
  const Lanes& lanes = *services_->board.lanes;
  shape_.set_costs(lanes[membership_.lanes.local].costs(), lanes[membership_.lanes.remote].costs());
  const Settings& settings = *services_->settings;
  membership_.plans = services_->plans.find(shape_, rank_, settings);
  membership_.identity = group_identity();
  membership_.rounds = exchange_.steps_done();
  const bool uses_verbs =
      membership_.lanes.local == LaneKind::verbs || membership_.lanes.remote == LaneKind::verbs;
  if (uses_verbs && std::ranges::count(settings.lanes, LaneKind::peer) > 0) {
    membership_.short_below = settings.verbs_threshold;
  }
}

void Join::open(Group& group) {
  const sharp_trace_group body{membership_.identity,
                               list_.identity,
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
  return {member(rank).address.name, member(rank).address.fabric_address,
          cards_[rank].lane_addresses[index(lane_to(rank).kind())], &exchange_.link(rank),
          std::ranges::count(host_neighbours_, rank) > 0};
}

// The members before and after this one, in a ring of those on its host.
void Join::find_host_neighbours() {
  host_neighbours_.fill(rank_);
  for (Rank distance = exchange_.size() - 1; distance > 0; --distance) {
    const std::array others{exchange_.before(distance), exchange_.after(distance)};
    for (std::size_t side = 0; side < others.size(); ++side) {
      if (shape_.host_of(others[side]) == shape_.host_of(rank_)) {
        host_neighbours_[side] = others[side];
      }
    }
  }
}

bool Join::is_stalled(Time now, std::uint64_t activity) {
  if (record_) record_->as.group.awaited = first_awaited();
  const bool stalled = watch_.observe(activity, now, services_->polled_time);
  if (!stalled && !exchange_.was_refused()) monitors_.clear();
  return stalled;
}

// Nobody can be done with a join while a member is gathering cards, so that member also watches the
// first that it heard from. Those who wait for that one later on may not know its lifeline.
std::vector<Rank> Join::awaited() const {
  std::vector<Rank> ranks{first_awaited()};
  if (exchange_.is_sending() && exchange_.is_receiving()) ranks.push_back(exchange_.source());
  if (stage_ == Stage::cards && exchange_.steps_done() > 0) ranks.push_back(exchange_.after(1));
  return ranks;
}

PeerMonitor& Join::monitor_for(Rank rank) {
  const auto found = std::ranges::find(monitors_, rank, &PeerMonitor::rank);
  return found != monitors_.end() ? *found
                                  : monitors_.emplace_back(*services_, rank, members_[rank]);
}

std::optional<JoinAbort> Join::inquire() {
  if (services_->polled_time < next_inquiry_) return std::nullopt;
  next_inquiry_ = services_->polled_time + PeerMonitor::kBetweenRounds;

  if (suspended_ && monitor_for(exchange_.target()).take_turn_to_ask()) resume();
  std::vector<Rank> ranks = awaited();
  if (exchange_.was_refused()) ranks.push_back(exchange_.target());
  for (const Rank rank : ranks) {
    PeerMonitor& monitor = monitor_for(rank);
    if (!member(rank).may_be_replaced) monitor.probe_liveness(PeerMonitor::kNetworkGrace);
    if (list_.key != 0 && stage_ == Stage::cards && monitor.take_turn_to_ask()) {
      services_->control.send(address_of(rank), list_);
    }
    if (const std::optional<Error> verdict = monitor.verdict()) {
      return JoinAbort{WireError(Error(verdict->status(), "the join on rank {} of {} failed: {}",
                                       rank_, list_.size, verdict->what()))};
    }
  }
  return std::nullopt;
}

void Join::abort(const JoinAbort& news) {
  exchange_.cancel_sends(services_->board.lanes->setup());
  failure_ = news.why.error();
  for (Rank distance = 1; distance < exchange_.size(); distance *= 2) {
    for (const Rank rank : {exchange_.before(distance), exchange_.after(distance)}) {
      services_->control.send(address_of(rank), news);
      // A member that has had the whole vote has a group by now, and no ear for the join.
      if (stage_ != Stage::vote || vote_.veto != Status::ok) continue;
      services_->control.send({&exchange_.link(rank), group_identity(), cards_[rank].group, rank_},
                              FailureMessage{.why = news.why});
    }
  }
}

std::uint64_t Join::group_identity() const {
  return Digest().add(list_.identity).add(cards_.front().group).value();
}

ControlQueue::Address Join::address_of(Rank rank) const {
  return {&exchange_.link(rank), list_.identity, kNoGroup, rank_};
}

std::optional<Error> Join::check_clock(Time now) {
  return watch_.check(
      *services_->platform, now, services_->settings->timeout, list_.identity,
      [&] {
        return fmt::format(
            "the join on rank {} of {} is still waiting for rank {}, which must list the same "
            "members in the same order",
            rank_, exchange_.size(), first_awaited());
      },
      [] { return ""; });
}

}  // namespace sharp
