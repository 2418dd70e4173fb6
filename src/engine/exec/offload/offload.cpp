#include "engine/exec/offload/offload.hpp"

#include <algorithm>
#include <cstring>

#include "base/copy.hpp"

namespace sharp {
namespace {

// A complaint about a chunk has the session in its upper bits, and the host in these.
constexpr std::uint32_t kHostBits = 16;

// Narrows the chunk to the bytes from `from` to `to` of the step's blocks. In a ring the order of
// operations differs from block to block, so each is cut.
void keep_bytes(const Offload::Work& work, std::size_t from, std::size_t to) {
  if (work.chunk->plan().aggregation->order == FoldOrder::ring) {
    work.chunk->narrow_each(work.step->blocks, from, to);
  } else {
    work.chunk->narrow(work.step->blocks, from, to);
  }
}

// Calls `visit` with each run of the step's blocks that is contiguous after keep_bytes().
template <class Visitor>
void for_each_run(const Offload::Work& work, Visitor visit) {
  const Blocks range = work.step->blocks;
  const std::uint32_t width = range.count / work.chunk->plan().aggregation->runs(range.count);
  for (std::uint32_t at = 0; at < range.count; at += width) visit(Blocks{range.first + at, width});
}

std::size_t bytes_in_range(const Offload::Work& work) {
  std::size_t bytes = 0;
  for_each_run(work, [&](Blocks run) { bytes += work.chunk->size_of({Buffer::output, run}); });
  return bytes;
}

// Into how many parts of at most `most` bytes so many are cut, between elements.
std::size_t count_parts(std::size_t bytes, std::size_t most, std::size_t element_size) {
  return (bytes / element_size - 1) / (most / element_size) + 1;
}

// The size of those parts, if they are even.
std::size_t even_part(std::size_t bytes, std::size_t most, std::size_t element_size) {
  return ((bytes / element_size - 1) / count_parts(bytes, most, element_size) + 1) * element_size;
}

}  // namespace

// The first chunk of a call goes alone, so the other flows are idle at its start and at its end.
Offload::Next Offload::offload(const Work& work) {
  State& state = flows_[work.flow];
  Chunk& chunk = *work.chunk;
  state.team = &*chunk.plan().aggregation;
  if (!is_agreed_ && !set_up(work)) return Next::wait;
  if (chunk.is_first()) team_->share_drops();

  const TeamSessions::Choice& choice = team_->choice(work.flow, *state.team);
  const Blocks range = work.step->blocks;
  const std::size_t element_size = work.request->call->element_size;
  const std::size_t longest =
      chunk.size_of({Buffer::output, {range.first, range.count / state.team->runs(range.count)}});
  state.cut = longest / element_size * choose_share(work, choice) / kWholeShare * element_size;
  aggregators_->counters.exchanged_bytes += chunk.size_of({Buffer::output, range});
  if (state.cut == 0) return Next::exchange;

  state.stage = Stage::streaming;
  state.vote.ballots.assign(1, Ballot::consent());
  state.vote.begin(*state.team, work.flow);
  keep_bytes(work, 0, state.cut);
  deal(work, choice);
  keep_bytes(work, state.cut, SIZE_MAX);
  return state.cut < longest ? Next::exchange : Next::collect;
}

bool Offload::set_up(const Work& work) {
  State& state = flows_[work.flow];
  if (!team_) {
    team_.emplace(*aggregators_, *channel_, job_, plans_->shape(), *state.team, wants_verbs_);
    state.stage = Stage::opening;
  }
  if (state.stage == Stage::opening) {
    if (team_->sessions().are_opening()) return false;
    team_->describe_grants(state.vote.ballots);
    state.vote.begin(*state.team, work.flow);
    state.stage = Stage::agreeing;
  }
  if (!state.vote.advance(*channel_, *work.sends)) return false;
  state.stage = Stage::idle;
  team_->accept_grants(state.vote.ballots);
  return is_agreed_ = true;
}

std::uint32_t Offload::choose_share(const Work& work, const TeamSessions::Choice& choice) {
  const PreparedCollective& call = *work.request->call;
  const Split split = plans_->split(*call.chosen, call.section_size, call.stripes, choice.capacity);
  if (!work.chunk->is_first()) return split.share;

  if (choice.aggregators == 0) team_->note_none_left();
  AggregationCounters& counters = aggregators_->counters;
  counters.unaided_ps += split.unaided_ps;
  counters.aided_ps += split.aided_ps;
  counters.in_use = split.share > 0 ? choice.aggregators : 0;
  if (plans_->rank() == 0 && split.share > 0 &&
      std::exchange(logged_megabits_, choice.capacity.megabits) != choice.capacity.megabits) {
    aggregators_->platform->inform(fmt::format(
        "{}% of an {} on {} hosts goes through {} of {} aggregators, with {} Mb/s in all. That "
        "should make it {:.2f} times as fast",
        (100 * split.share + kWholeShare / 2) / kWholeShare, call.describe(),
        plans_->shape().hosts(), choice.aggregators, counters.listed, choice.capacity.megabits,
        static_cast<double>(split.unaided_ps) / static_cast<double>(split.aided_ps)));
  }
  return call.stripes > 1 ? 0 : split.share;
}

void Offload::deal(const Work& work, const TeamSessions::Choice& choice) {
  State& state = flows_[work.flow];
  const Chunk& chunk = *work.chunk;
  const PreparedCollective& call = *work.request->call;
  state.bytes = bytes_in_range(work);
  state.verbs_bytes = 0;
  if (work.step->buffer != Buffer::input || work.request->is_in_place) {
    state.staging = &aggregators_->staging.take();
    state.staged =
        state.staging->reserve(state.bytes, channel_->log.lanes().stable_memory()).data();
  }

  aggregation::Frame frame{.kind = aggregation::Kind::fragment,
                           .flow = static_cast<std::uint8_t>(work.flow),
                           .type = call.type,
                           .op = call.op,
                           .signature = channel_->matcher.signature().on_message(0, 0),
                           .sequence = *sequence_,
                           .order = state.team->order};
  const bool has_rounds = call.stripes > 1 || chunk.is_first() || chunk.end() == call.section_size;
  const std::size_t most = choice.capacity.piece_size(
      state.bytes, has_rounds, state.team->shares * plans_->shape().remote_costs().port_ps());
  // The turns go on from team to team and from chunk to chunk, and each call starts with another.
  const std::size_t pieces =
      state.team->runs(work.step->blocks.count) * count_parts(state.cut, most, call.element_size);
  const std::uint64_t first_turn =
      *sequence_ +
      (call.chunk_number(chunk.end()) * state.team->shares + state.team->share) * pieces;
  std::uint32_t turn = 0;
  std::size_t dealt = 0;
  for_each_run(work, [&](Blocks run) {
    const std::size_t size = chunk.size_of({Buffer::output, run});
    if (size == 0) return;
    const std::byte* operand = chunk.address({work.step->buffer, run});
    std::byte* result =
        state.staging != nullptr ? state.staged + dealt : chunk.address({Buffer::output, run});
    frame.first = static_cast<std::uint16_t>(run.first - work.step->blocks.first);
    const std::size_t piece = even_part(size, most, call.element_size);
    for (std::size_t at = 0; at < size; at += piece) {
      frame.size = static_cast<std::uint32_t>(std::min(piece, size - at));
      add_fragments(work, choice.turns[first_turn + turn], turn / choice.capacity.width,
                    {frame, operand + at, result + at});
      ++turn;
    }
    dealt += size;
  });
  // One round goes out while the results of another come back. More would only lengthen the queues
  // in which votes and the hosts' own messages wait.
  const TransferCosts& link = plans_->shape().remote_costs();
  const std::size_t in_transit = 2000 * (link.latency_ns + choice.capacity.costs.latency_ns) /
                                 std::max<std::uint64_t>(link.byte_ps, 1);
  const std::size_t round = std::min(most, state.cut) * choice.capacity.width;
  team_->sessions().start(work.flow, chunk.end(), 2 * (round + in_transit));
}

// A session may have been granted shorter fragments than the piece.
void Offload::add_fragments(const Work& work, std::uint32_t session, std::uint32_t round,
                            Sessions::Fragment piece) {
  Sessions& sessions = team_->sessions();
  const aggregation::Grant& grant = sessions.grant(session);
  const std::size_t size = piece.frame.size;
  if (grant.by_verbs != 0) flows_[work.flow].verbs_bytes += size;
  const std::size_t part = even_part(size, grant.fragment_size, work.request->call->element_size);
  for (std::size_t at = 0; at < size; at += part) {
    piece.frame.size = static_cast<std::uint32_t>(std::min(part, size - at));
    sessions.add(work.flow, session, round, {piece.frame, piece.operand + at, piece.result + at});
  }
}

// A host that has given an aggregator up may be unable to tell it so, and the others may be holding
// back their next rounds until its results come. So that host complains at once, and each that
// hears the complaint closes the session too.
Offload::Next Offload::collect(const Work& work) {
  State& state = flows_[work.flow];
  Sessions& sessions = team_->sessions();
  if (state.stage == Stage::streaming) {
    const std::optional<std::uint32_t> failed = sessions.failed(work.flow);
    if (failed) {
      state.vote.ballots.front().merge(Ballot::complaint(*failed << kHostBits | state.team->host));
    }
    if (failed || !sessions.is_busy(work.flow)) state.stage = Stage::voting;
  }
  if (state.stage == Stage::streaming || state.stage == Stage::voting) {
    if (state.stage == Stage::streaming) state.vote.listen(*channel_, *work.sends);
    const bool has_voted =
        state.stage == Stage::voting && state.vote.advance(*channel_, *work.sends);
    if (has_voted && !sessions.is_busy(work.flow)) return act_on_vote(work);
    if (const auto complaint = read_complaint(state)) team_->close(*complaint);
    return Next::wait;
  }
  // Only now is it clear that the aggregator was at fault, and not a member.
  if (state.stage == Stage::repeating) team_->report_loss(state.lost_session);
  return finish(work);
}

std::optional<TeamSessions::Complaint> Offload::read_complaint(const State& state) const {
  const Ballot ballot = state.vote.ballots.front();
  if (ballot.is_agreed()) return std::nullopt;
  const std::uint32_t bits = ballot.least_complaint().value_or(UINT32_MAX);
  const TeamSessions::Complaint complaint{bits >> kHostBits, bits % (1U << kHostBits)};
  if (complaint.session >= team_->sessions().size() || complaint.host >= state.team->team.size()) {
    throw Error(Status::io_error, "a vote on the aggregators' results is damaged");
  }
  return complaint;
}

Offload::Next Offload::act_on_vote(const Work& work) {
  State& state = flows_[work.flow];
  team_->sessions().finish(work.flow);
  keep_bytes(work, 0, state.cut);
  if (const std::optional<TeamSessions::Complaint> complaint = read_complaint(state)) {
    state.lost_session = complaint->session;
    team_->drop(work.flow, *complaint);
    state.stage = Stage::repeating;
    return Next::exchange;
  }
  if (const std::byte* next = state.staged; state.staging != nullptr) {
    for_each_run(work, [&](Blocks run) {
      const Bytes result(next, work.chunk->size_of({Buffer::output, run}));
      copy_payload(work.chunk->address({Buffer::output, run}), result);
      next += result.size();
    });
  }
  aggregators_->counters.offloaded_bytes += state.bytes;
  aggregators_->counters.verbs_bytes += state.verbs_bytes;
  return finish(work);
}

Offload::Next Offload::finish(const Work& work) {
  State& state = flows_[work.flow];
  state.stage = Stage::idle;
  release_staging(state);
  work.chunk->widen();
  if (work.chunk->is_first()) team_->share_drops();
  return Next::go_on;
}

void Offload::release_staging(State& state) {
  if (state.staging == nullptr) return;
  aggregators_->staging.give_back(*std::exchange(state.staging, nullptr));
}

void Offload::poll() {
  if (team_) team_->sessions().poll();
}

void Offload::tick() {
  if (team_) team_->sessions().tick();
}

void Offload::cancel(FlowIndex flow) {
  flows_[flow].stage = Stage::idle;
  flows_[flow].vote.cancel();
  for (std::uint32_t session = 0; team_ && session < team_->sessions().size(); ++session) {
    team_->sessions().close(session, "is no longer needed");
  }
}

bool Offload::drain(FlowIndex flow) {
  poll();
  if (team_ && team_->sessions().is_busy(flow)) return false;
  release_staging(flows_[flow]);
  return true;
}

std::optional<Rank> Offload::awaited_member(FlowIndex flow) const {
  const State& state = flows_[flow];
  if (state.stage == Stage::agreeing || (state.stage == Stage::voting && state.vote.awaited())) {
    return state.vote.awaited();
  }
  if (state.stage != Stage::streaming && state.stage != Stage::voting) return std::nullopt;
  const std::optional<Rank> host = team_->sessions().awaited_host();
  return host ? std::optional(state.team->team[*host]) : std::nullopt;
}

const Aggregators::Entry* Offload::awaited_aggregator() const {
  return team_ ? team_->sessions().awaited_aggregator() : nullptr;
}

}  // namespace sharp
