#include "engine/exec/offload/sessions.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace sharp {
namespace {

// The wait before an aggregator is asked. It grows while a host is late, up to the second of these.
constexpr Duration kFirstPing = std::chrono::milliseconds(100);
constexpr Duration kRarestPing = std::chrono::seconds(1);
// There may be a thousand sessions to look at.
constexpr Duration kShortestTick = std::chrono::milliseconds(2);
// For so long after an aggregator has been found silent, other groups do not try it.
constexpr Duration kShunned = std::chrono::minutes(1);

std::string silent_for(Duration timeout) {
  return fmt::format("has not answered for {:.3g} s",
                     std::chrono::duration<double>(timeout).count());
}

}  // namespace

Sessions::Sessions(Aggregators& aggregators, TransferLog& log, const aggregation::Request& request,
                   std::uint32_t each)
    : aggregators_(&aggregators),
      log_(&log),
      request_(request),
      sessions_(aggregators.list.size() * each),
      opening_(size()) {
  try {
    uplinks_ = aggregators.connector->make_uplinks();
  } catch (const Error& error) {
    const std::string reason = fmt::format("cannot be used: {}", error.what());
    for (std::uint32_t index = 0; index < size(); ++index) end_session(index, reason);
    return;
  }
  for (std::uint32_t index = 0; index < size(); ++index) open(index);
}

void Sessions::open(std::uint32_t index) {
  Session& session = sessions_[index];
  aggregation::Request request = request_;
  request.team = request_.team * std::uint32_t{aggregation::kMostAggregators} + index;
  session_of_.push_back(index);
  uplinks_->open(aggregators_->options->aggregators[index % aggregators_->list.size()], request);

  session.uplink = static_cast<std::uint32_t>(session_of_.size() - 1);
  session.asked_at.reset();
  session.unpolled_at_open = unpolled_time();
  ++session.tries;
  const std::optional<Time> silent_at = aggregator(index).silent_at;
  if (silent_at && aggregators_->platform->now() - *silent_at < kShunned) {
    close(index, silent_for(aggregators_->timeout));
  }
}

void Sessions::add(FlowIndex flow, std::uint32_t session, std::uint32_t round,
                   const Fragment& fragment) {
  Flow& to = sessions_[session].flows[flow];
  Batch& batch = batches_[flow];
  const auto transfer = static_cast<std::uint32_t>(to.transfers.size());
  to.next_round = std::max(to.next_round, round) + 1;
  batch.turns.push_back({to.next_round - 1, session, transfer});
  to.transfers.emplace_back(Transfer{fragment}).frame.number = to.first_number + transfer;
  if (sessions_[session].state == Session::State::closed) {
    batch.note_failed(session);
  } else {
    ++batch.unfinished;
  }
  // Also while the fragment is held back, or silent aggregators would be found one after the other.
  if (sessions_[session].unanswered++ == 0) note_moved(sessions_[session]);
}

// Each host starts a round at another place, so that not all send to one aggregator at once.
void Sessions::start(FlowIndex flow, std::size_t position, std::size_t budget) {
  Batch& batch = batches_[flow];
  batch.position = position;
  batch.budget = budget;
  std::ranges::sort(batch.turns);
  for (auto first = batch.turns.begin(); first != batch.turns.end();) {
    const auto end =
        std::ranges::upper_bound(first, batch.turns.end(), first->round, {}, &Turn::round);
    std::rotate(first, first + request_.host % (end - first), end);
    first = end;
  }
  send_batches();
}

// Hosts start their chunks in different orders, and could each spend their budget on another. So a
// chunk's budget does not count what later ones have sent.
void Sessions::send_batches() {
  std::array<FlowIndex, kFlows> flows{};
  std::iota(flows.begin(), flows.end(), 0);
  std::ranges::sort(flows, {}, [&](FlowIndex flow) { return batches_[flow].position; });
  for (std::size_t earlier_bytes = 0; const FlowIndex flow : flows) {
    send_batch(flow, earlier_bytes);
    earlier_bytes += batches_[flow].unanswered_bytes;
  }
}

// No result can come before all hosts have sent their whole round, so the budget never holds up a
// fragment unless it has one of an earlier round or chunk to wait for.
void Sessions::send_batch(FlowIndex flow, std::size_t earlier_bytes) {
  for (Batch& batch = batches_[flow]; batch.next < batch.turns.size(); ++batch.next) {
    const Turn& turn = batch.turns[batch.next];
    Session& session = sessions_[turn.session];
    if (session.state != Session::State::open) continue;
    std::vector<Transfer>& transfers = session.flows[flow].transfers;
    const std::uint32_t window = session.grant.window;
    if (turn.transfer >= window &&
        transfers[turn.transfer - window].state != Transfer::State::done) {
      return;
    }
    if (turn.round != batch.round) {
      batch.round = turn.round;
      batch.round_bytes = 0;
    }
    const std::size_t unanswered = earlier_bytes + batch.unanswered_bytes;
    if (unanswered >= batch.budget && unanswered > batch.round_bytes) return;
    batch.round_bytes += transfers[turn.transfer].frame.size;
    send(turn.session, transfers[turn.transfer]);
  }
}

void Sessions::send(std::uint32_t index, Transfer& transfer) {
  Session& session = sessions_[index];
  if (log_->is_on()) {
    const auto record = [&](Direction direction) {
      return log_->begin_offload_record(aggregator(index).name, session.grant, transfer.frame,
                                        direction);
    };
    record(Direction::send).end(Status::ok);
    transfer.record = record(Direction::receive);
  }
  batches_[transfer.frame.flow].unanswered_bytes += transfer.frame.size;
  transfer.state = Transfer::State::sent;
  uplinks_->send(session.uplink, transfer.frame, {transfer.operand, transfer.frame.size});
  log_->count_offloaded();
}

void Sessions::end(Transfer& transfer, Status status) {
  Batch& batch = batches_[transfer.frame.flow];
  if (transfer.state != Transfer::State::queued) batch.unanswered_bytes -= transfer.frame.size;
  transfer.record.end(status);
  --batch.unfinished;
  log_->count_offloaded();
}

void Sessions::finish(FlowIndex flow) {
  Batch& batch = batches_[flow];
  for (const Turn& turn : batch.turns) {
    Flow& on = sessions_[turn.session].flows[flow];
    on.first_number += static_cast<std::uint32_t>(on.transfers.size());
    on.transfers.clear();
    on.next_round = 0;
  }
  batch.turns.clear();
  batch.next = batch.round_bytes = 0;
  batch.failed.reset();
}

void Sessions::poll() {
  if (opening_ + closing_ == 0 && std::ranges::count(batches_, 0U, &Batch::unfinished) == kFlows) {
    return;
  }
  uplinks_->poll(*this);
  for (; !to_open_again_.empty(); to_open_again_.pop_back()) open(to_open_again_.back());
  send_batches();
}

void Sessions::tick() {
  const Time now = *aggregators_->polled_time;
  if (now < next_tick_) return;
  next_tick_ = now + kShortestTick;
  for (std::uint32_t index = 0; index < size(); ++index) {
    Session& session = sessions_[index];
    if (!session.is_awaited()) continue;
    if (session.asked_at) {
      if (now - *session.asked_at < aggregators_->timeout) continue;
      aggregator(index).silent_at = aggregators_->platform->now();
      for (std::uint32_t other = 0; other < size(); ++other) {
        if (&aggregator(other) == &aggregator(index)) {
          close(other, silent_for(aggregators_->timeout));
        }
      }
    } else if (session.state == Session::State::opening) {
      session.asked_at = now;  // The tick may have added time from before it was opened.
    } else if (now - session.last_heard >=
               std::clamp(session.last_heard - session.last_moved, kFirstPing, kRarestPing)) {
      session.asked_at = now;
      uplinks_->send(session.uplink, {.kind = aggregation::Kind::ping}, {});
    }
  }
}

void Sessions::close(std::uint32_t session, std::string_view reason) {
  Session::State& state = sessions_[session].state;
  if (state >= Session::State::closing) return;
  sessions_[session].reason = reason;
  uplinks_->close(sessions_[session].uplink, reason);
  if (std::exchange(state, Session::State::closing) == Session::State::opening) --opening_;
  ++closing_;
}

void Sessions::note_moved(Session& session) const {
  session.last_moved = session.last_heard = *aggregators_->polled_time;
  session.asked_at.reset();
  session.awaited_host = aggregation::kNoHost;
}

void Sessions::on_grant(std::uint32_t uplink, const aggregation::Grant& grant) {
  Session& session = sessions_[session_of_[uplink]];
  if (session.state == Session::State::closing) return;
  if (session.state != Session::State::opening || grant.window == 0 ||
      grant.window > request_.window || grant.fragment_size < aggregation::kLeastFragment ||
      grant.fragment_size > request_.fragment_size) {
    throw Error(Status::invalid, "has granted what was not asked for");
  }
  session.state = Session::State::open;
  session.grant = grant;
  --opening_;
  log_->count_offloaded();
}

Sessions::Transfer& Sessions::transfer_of(std::uint32_t uplink, const aggregation::Frame& result,
                                          Transfer::State expected) {
  aggregation::Frame fragment = result;
  fragment.kind = aggregation::Kind::fragment;
  Flow& flow = sessions_[session_of_[uplink]].flows[result.flow % kFlows];
  const std::uint32_t position = result.number - flow.first_number;
  if (position >= flow.transfers.size() || flow.transfers[position].frame != fragment ||
      flow.transfers[position].state != expected) {
    throw Error(Status::invalid, "has sent a result that was not asked for");
  }
  return flow.transfers[position];
}

MutableBytes Sessions::place_result(std::uint32_t uplink, const aggregation::Frame& frame) {
  Transfer& transfer = transfer_of(uplink, frame, Transfer::State::sent);
  transfer.state = Transfer::State::arriving;
  return {transfer.result, frame.size};
}

void Sessions::on_result(std::uint32_t uplink, const aggregation::Frame& frame) {
  Transfer& transfer = transfer_of(uplink, frame, Transfer::State::arriving);
  transfer.state = Transfer::State::done;
  end(transfer, Status::ok);
  Session& session = sessions_[session_of_[uplink]];
  --session.unanswered;
  note_moved(session);
}

void Sessions::on_pong(std::uint32_t uplink, Rank awaited_host) {
  Session& session = sessions_[session_of_[uplink]];
  if (session.state != Session::State::open) return;
  session.last_heard = *aggregators_->polled_time;
  session.asked_at.reset();
  session.awaited_host = awaited_host;
}

// An aggregator gives a handshake little time, and this rank may have left it to go and compute.
void Sessions::on_closed(std::uint32_t uplink, std::string_view reason) {
  constexpr std::uint32_t kMostTries = 4;
  Session& session = sessions_[session_of_[uplink]];
  if (session.state == Session::State::opening && session.tries < kMostTries &&
      unpolled_time() - session.unpolled_at_open > std::chrono::seconds(1)) {
    return to_open_again_.push_back(session_of_[uplink]);
  }
  end_session(session_of_[uplink], reason);
}

void Sessions::end_session(std::uint32_t index, std::string_view reason) {
  Session& session = sessions_[index];
  if (session.reason.empty()) session.reason = reason.empty() ? "has ended the session" : reason;
  const Session::State before = std::exchange(session.state, Session::State::closed);
  if (before == Session::State::opening) --opening_;
  if (before == Session::State::closing) --closing_;
  for (FlowIndex flow = 0; flow < kFlows; ++flow) {
    for (Transfer& transfer : session.flows[flow].transfers) {
      if (transfer.state == Transfer::State::done) continue;
      end(transfer, Status::unreachable);
      batches_[flow].note_failed(index);
    }
  }
  log_->count_offloaded();
}

std::optional<Rank> Sessions::awaited_host() const {
  for (const Session& session : sessions_) {
    if (session.is_awaited() && session.awaited_host < request_.hosts &&
        session.awaited_host != request_.host) {
      return session.awaited_host;
    }
  }
  return std::nullopt;
}

const Aggregators::Entry* Sessions::awaited_aggregator() const {
  const auto found = std::ranges::find_if(sessions_, &Session::is_awaited);
  if (found == sessions_.end()) return nullptr;
  return &aggregator(static_cast<std::uint32_t>(found - sessions_.begin()));
}

}  // namespace sharp
