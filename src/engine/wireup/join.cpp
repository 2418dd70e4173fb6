#include "engine/wireup/join.hpp"

#include <algorithm>

#include "base/digest.hpp"
#include "engine/proto/neighbours.hpp"

namespace sharp {
namespace {

std::vector<PeerId> register_peers(const JoinContext& context,
                                   std::span<const MemberAddress> members) {
  std::vector<PeerId> peers;
  peers.reserve(members.size());
  for (const MemberAddress& member : members) {
    Link& link = context.lanes->setup().link({member.name, member.fabric_address, 0});
    peers.push_back(context.faults->directory->add(member, link));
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

Join::Join(JoinContext& context, JoinInbox& inbox, const MemberList& list,
           std::span<const MemberAddress> members, GroupId group)
    : context_(&context),
      list_(list),
      members_(register_peers(context, members)),
      rank_(list.rank),
      exchange_(inbox, list.identity, setup_links(*faults().directory, members_), rank_),
      table_(list.size, rank_,
             {.group = group,
              .host = context.host,
              .clock = lanes().tracer().has_file() ? context.clock : 0}) {
  describe_self(table_, *context.settings, lanes(), faults().liveness->address());
  describe_aggregators(table_, *context.aggregators, rank_);
  Tracer& tracer = lanes().tracer();
  record_ = tracer.begin(SHARP_TRACE_JOIN, tracer.now(), [&](Record& record) {
    record.as.group = {0, list.identity, rank_, list.size, SHARP_TRACE_NO_RANK, 0, 0};
  });
}

bool Join::has_member(const Link& setup) const {
  return std::ranges::any_of(
      members_, [&](PeerId peer) { return (*faults().directory)[peer].setup == &setup; });
}

bool Join::advance() {
  if (suspended_ || exchange_.was_refused()) return false;
  try {
    return run_stages();
  } catch (const Error& failure) {
    const Error error = with_likely_cause(failure, *faults().platform, rank_);
    if (exchange_.was_refused()) {
      monitor_for(exchange_.target()).fail_after(error, {});
    } else {
      failure_ = own_veto_ = error;
      suspended_ = true;
    }
    return false;
  }
}

bool Join::run_stages() {
  while (stage_ != Stage::ended) {
    if (!run_stage()) return false;
  }
  return true;
}

// Returns whether the next may begin.
bool Join::run_stage() {
  switch (stage_) {
    case Stage::heads:
      if (!gather_heads()) return false;
      tails_ = table_.tails();
      if (!tails_.empty()) exchange_.begin_pass();
      stage_ = Stage::tails;
      break;
    case Stage::tails:
      if (!gather_tails()) return false;
      localities_.begin(table_, shape_, rank_, exchange_, context_->machine, *faults().platform);
      stage_ = Stage::localities;
      break;
    case Stage::localities:
      if (!localities_.advance(exchange_)) return false;
      if (!localities_.localities().empty()) shape_ = shape_of(table_, localities_.localities());
      stage_ = Stage::clocks;
      break;
    case Stage::clocks:
      if (!survey_clocks()) return false;
      choose();
      break;
    case Stage::connect:
      if (!connect()) return false;
      begin_vote();
      break;
    case Stage::vote:
      if (!vote()) return false;
      act_on_vote();
      break;
    case Stage::trial:
      if (!trial_->advance()) return false;
      conclude_trial();
      break;
    case Stage::ended: break;
  }
  return true;
}

// Each liveness address is entered as it comes, since a later step may stall on that member.
bool Join::gather_heads() {
  while (!exchange_.pass_done()) {
    if (!exchange_.allgather_step(table_.heads())) return false;
    for (; known_ < exchange_.gathered(); ++known_) {
      const Rank rank = exchange_.after(known_);
      if (table_[rank].wire_version != WireupHead::kWireVersion) continue;
      const auto address = table_.field<LivenessAddress>(rank, WireupTag::liveness);
      Directory::Entry& entry = member(rank);
      if (entry.liveness != address) entry.gone_since.reset();
      entry.liveness = address;
      entry.may_be_replaced = false;
      faults().liveness->add_peer(address);
    }
  }
  return true;
}

bool Join::gather_tails() {
  while (!exchange_.pass_done()) {
    if (!exchange_.allgather_step(tails_)) return false;
  }
  shape_ = shape_of(table_);
  find_host_neighbours();
  return true;
}

bool Join::survey_clocks() {
  if (!have_clocks_to_align(table_)) return true;
  if (!clocks_.advance(exchange_, *faults().platform)) return false;
  for (const auto& [rank, delay] : clocks_.least_delays()) {
    if (table_[rank].clock != table_[rank_].clock) {
      context_->records.note_clock(member(rank).address.name, delay);
    }
  }
  return true;
}

void Join::choose() {
  vote_ = {};
  try {
    check_agreement(table_);
    membership_.lanes =
        choose_lanes(context_->settings->lanes, lanes(), table_, shape_, lane_failures_);
    connected_ = 0;
    stage_ = Stage::connect;
  } catch (const Error& error) {
    // All members get here. Each keeps its own message, since it may know more of the cause.
    failure_ = own_veto_ = error;
    begin_vote();
  }
}

bool Join::connect() {
  for (; connected_ < exchange_.size(); ++connected_) {
    Lane& lane = lane_to(connected_);
    try {
      const Lane::Connect result = lane.connect(contact(connected_));
      if (result == Lane::Connect::again) {
        lane.accept_connections();
        return false;
      }
      if (result == Lane::Connect::made) vote_.flags |= Vote::kHasNewLinks;
      // All members have the lane between hosts, so all can take part in its trial.
      Prover* prover = lane.kind() == membership_.lanes.remote ? lane.prover() : nullptr;
      if (prover != nullptr &&
          !prover->is_proven(lane_address(table_, connected_, lane.kind()), connected_)) {
        vote_.needs_trial = 1;
      }
    } catch (const Error& error) {
      report_lane_failure(lane.kind(), error);
      break;
    }
  }
  return true;
}

// The vote that follows also keeps any member from using the lane before all know the results.
void Join::conclude_trial() {
  try {
    trial_->conclude(table_, membership_.lanes.remote);
    connected_ = 0;
    stage_ = Stage::connect;
  } catch (const Error& error) {
    report_lane_failure(membership_.lanes.remote, error);
    begin_vote();
  }
  trial_.reset();
}

void Join::make_links() {
  membership_.routes.clear();
  for (Rank rank = 0; rank < exchange_.size(); ++rank) {
    Lane& lane = lane_to(rank);
    try {
      const Route route{&lane.link(contact(rank)), table_[rank].group, members_[rank]};
      if (lane.capabilities().keeps_connections) {
        context_->records.note_connection(lane.kind(), member(rank).address.name);
      }
      membership_.routes.push_back(route);
    } catch (const Error& error) {
      report_lane_failure(lane.kind(), error);
      return;
    }
  }
}

void Join::report_lane_failure(LaneKind lane, const Error& error) {
  vote_.reporter = rank_;
  vote_.failed_lane = lane;
  vote_.reason = Reason(fmt::format("{} failed on rank {} ({})", name(lane), rank_, error.what()));
  faults().platform->inform(vote_.reason.text());
}

// Making a link probes it for single copy, so the vote on new links has the outcome.
void Join::begin_vote() {
  if (!lanes().has_single_copy()) vote_.flags |= Vote::kLacksSingleCopy;
  if (own_veto_) {
    vote_ = {.reporter = rank_, .veto = own_veto_->status(), .reason = Reason(own_veto_->what())};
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
  } else if (result.reporter != Vote::kNobody) {
    const auto failed = static_cast<LaneKind>(index(result.failed_lane) % lane_types().size());
    lane_failures_[index(failed)] = result.reason.text();
    if (Lane* lane = lanes().find(failed)) lane->release_unused();
    // Only the member whose complaint has won the vote warns, so that the job is warned once.
    if (result.reporter == rank_) {
      faults().platform->warn_of(
          fmt::format("failure of {}", name(failed)),
          fmt::format("{}, so the group will not use it", result.reason.text()));
    }
    choose();
  } else if (Prover* prover = lanes()[membership_.lanes.remote].prover();
             prover != nullptr && result.needs_trial != 0) {
    trial_.emplace(prover->begin_trial(), shape_, rank_, exchange_);
    stage_ = Stage::trial;
  } else {
    has_single_copy_ = (result.flags & Vote::kLacksSingleCopy) == 0;
    make_links();
    if ((result.flags & Vote::kHasNewLinks) != 0) {
      begin_vote();
    } else {
      conclude();
    }
  }
}

void Join::conclude() {
  stage_ = Stage::ended;
  if (vote_.reporter != Vote::kNobody) {
    failure_ = Error(Status::unreachable, "{}", vote_.reason.text());
    return;
  }
  failure_.reset();  // A send has failed and then worked, too late for a veto.
  for (Rank rank = 0; rank < exchange_.size(); ++rank) {
    faults().liveness->confirm_alive(table_.field<LivenessAddress>(rank, WireupTag::liveness));
  }
  const Settings& settings = *context_->settings;
  membership_.identity = group_identity();
  membership_.job_key = table_.field<aggregation::JobKey>(0, WireupTag::job_key);
  membership_.rounds = exchange_.steps_done();
  const bool pools_connections = capabilities_of(membership_.lanes.local).pools_connections ||
                                 capabilities_of(membership_.lanes.remote).pools_connections;
  if (pools_connections && std::ranges::count(settings.lanes, lanes().setup().kind()) > 0) {
    membership_.short_below = agreed_threshold(table_, settings);
  }
  const auto costs_of = [&](LaneKind lane) {
    return agreed_costs(lanes(), lane, table_, membership_.short_below);
  };
  const auto [local, remote] = membership_.lanes;
  shape_.set_costs(costs_of(local), slowest_links(table_, remote).applied_to(costs_of(remote)));
  shape_.copying = agreed_copying(table_, has_single_copy_);
  membership_.plans = context_->plans.find(shape_, rank_, settings);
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
  Tracer& tracer = lanes().tracer();
  group.open(std::move(membership_), tracer.begin(SHARP_TRACE_GROUP, tracer.now(),
                                                  [&](Record& record) { record.as.group = body; }));
}

Lane& Join::lane_to(Rank rank) const {
  if (rank == rank_) return lanes().loopback();
  const bool local = shape_.host_of(rank) == shape_.host_of(rank_);
  return lanes()[local ? membership_.lanes.local : membership_.lanes.remote];
}

Contact Join::contact(Rank rank) const {
  return {member(rank).address.name, member(rank).address.fabric_address,
          lane_address(table_, rank, lane_to(rank).kind()), &exchange_.link(rank),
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
  const bool stalled = watch_.observe(activity, now, faults().polled_time);
  if (!stalled && !exchange_.was_refused()) monitors_.clear();
  return stalled;
}

// While gathering heads, a member also monitors the first that it has heard from. That one cannot
// have finished the join and left, and those who wait for it may not know its liveness address yet.
std::vector<Rank> Join::awaited() const {
  std::vector<Rank> ranks{first_awaited()};
  if (exchange_.is_sending() && exchange_.is_receiving()) ranks.push_back(exchange_.source());
  if (stage_ == Stage::heads && exchange_.steps_done() > 0) ranks.push_back(exchange_.after(1));
  return ranks;
}

PeerMonitor& Join::monitor_for(Rank rank) {
  const auto found = std::ranges::find(monitors_, rank, &PeerMonitor::rank);
  return found != monitors_.end() ? *found : monitors_.emplace_back(faults(), rank, members_[rank]);
}

std::optional<JoinAbort> Join::diagnose() {
  if (faults().polled_time < next_diagnosis_) return std::nullopt;
  next_diagnosis_ = faults().polled_time + PeerMonitor::kBetweenRounds;

  if (suspended_ && monitor_for(exchange_.target()).take_turn_to_ask()) resume();
  std::vector<Rank> ranks = awaited();
  if (exchange_.was_refused()) ranks.push_back(exchange_.target());
  for (const Rank rank : ranks) {
    PeerMonitor& monitor = monitor_for(rank);
    if (!member(rank).may_be_replaced) monitor.probe_liveness(PeerMonitor::kNetworkGrace);
    if (list_.key != 0 && stage_ == Stage::heads && monitor.take_turn_to_ask()) {
      faults().control.send(address_of(rank), list_);
    }
    if (const std::optional<Error> lost = monitor.failure()) {
      return JoinAbort{WireError(Error(lost->status(), "the join on rank {} of {} failed: {}",
                                       rank_, list_.size, lost->what()))};
    }
  }
  return std::nullopt;
}

void Join::abort(const JoinAbort& news) {
  exchange_.cancel_sends(lanes().setup());
  failure_ = news.why.error();
  for_each_neighbour(rank_, exchange_.size(), [&](Rank rank) {
    faults().control.send(address_of(rank), news);
    // A member that has had the whole vote has a group by now, and ignores the join's messages.
    if (stage_ != Stage::vote || vote_.veto != Status::ok) return;
    faults().control.send({&exchange_.link(rank), group_identity(), table_[rank].group, rank_},
                          FailureMessage{.why = news.why});
  });
}

std::uint64_t Join::group_identity() const {
  return Digest().add(list_.identity).add(table_[0].group).value();
}

ControlQueue::Address Join::address_of(Rank rank) const {
  return {&exchange_.link(rank), list_.identity, kNoGroup, rank_};
}

std::optional<Error> Join::check_clock(Time now) {
  return watch_.check(
      *faults().platform, now, faults().timeout, list_.identity,
      [&] {
        return fmt::format(
            "the join on rank {} of {} is still waiting for rank {}, which must list the same "
            "members in the same order",
            rank_, exchange_.size(), first_awaited());
      },
      [] { return ""; },
      [&](std::string_view cause, std::string_view text) {
        faults().platform->warn_of(cause, text);
      });
}

}  // namespace sharp
