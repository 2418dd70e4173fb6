#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/exec/aggregators.hpp"
#include "engine/proto/transfer_log.hpp"

namespace sharp {

// One rank's end of its team's sessions with the aggregators. It keeps each session's fragments
// within their window, checks the results, and closes a session whose aggregator falls silent.
// What it knows is this rank's alone: the team votes on it elsewhere.
class Sessions final : aggregation::Uplinks::Listener, NonMovable {
 public:
  struct Fragment {
    aggregation::Frame frame;  // Without its number.
    const std::byte* operand;
    std::byte* result;
  };

  // Opens `each` with every aggregator.
  Sessions(Aggregators& aggregators, TransferLog& log, const aggregation::Request& request,
           std::uint32_t each);

  std::uint32_t size() const { return static_cast<std::uint32_t>(sessions_.size()); }
  Aggregators::Entry& aggregator(std::uint32_t session) const {
    return aggregators_->list[session % aggregators_->list.size()];
  }
  // Some have been neither granted nor closed.
  bool are_opening() const { return opening_ > 0; }
  // It stays when the session closes.
  const aggregation::Grant& grant(std::uint32_t session) const { return sessions_[session].grant; }
  // Empty unless the session has closed. It follows "the aggregator at ADDRESS".
  const std::string& reason(std::uint32_t session) const { return sessions_[session].reason; }

  // A flow takes the fragments of one chunk, which start() then sends. All hosts must add the same.
  // They go in rounds, and one that its session already has a fragment in goes in the next.
  void add(FlowIndex flow, std::uint32_t session, std::uint32_t round, const Fragment& fragment);
  // `position` orders the chunks alike on all hosts. A round waits while `budget` bytes are without
  // their results.
  void start(FlowIndex flow, std::size_t position, std::size_t budget);
  // Whether its buffers are still in use.
  bool is_busy(FlowIndex flow) const { return batches_[flow].unfinished > 0; }
  // The first session that has left one of its fragments without a result, if any has so far.
  std::optional<std::uint32_t> failed(FlowIndex flow) const { return batches_[flow].failed; }
  // Once it is not busy, this makes way for the next chunk.
  void finish(FlowIndex flow);

  void poll();
  // Asks the aggregators that it has been waiting for, and gives up on the silent ones.
  void tick();
  void close(std::uint32_t session, std::string_view reason);

  // Another host that an aggregator has said it waits for.
  std::optional<Rank> awaited_host() const;
  // Null unless it waits for one.
  const Aggregators::Entry* awaited_aggregator() const;

 private:
  struct Transfer : Fragment {
    enum class State : std::uint8_t { queued, sent, arriving, done };

    State state = State::queued;
    Span record{};
  };

  struct Flow {
    std::vector<Transfer> transfers;  // Of the current chunk.
    std::uint32_t first_number = 0;
    std::uint32_t next_round = 0;
  };

  struct Turn {
    std::uint32_t round;
    std::uint32_t session;
    std::uint32_t transfer;  // Among those of the session's flow.

    friend auto operator<=>(const Turn&, const Turn&) = default;
  };

  // The fragments of one chunk.
  struct Batch {
    std::vector<Turn> turns;  // In the order of sending.
    std::size_t next = 0;
    std::size_t position = 0;
    std::size_t budget = 0;
    std::size_t unanswered_bytes = 0;
    std::uint32_t round = 0;      // The latest that it has come to.
    std::size_t round_bytes = 0;  // Sent in that round.
    std::uint32_t unfinished = 0;
    std::optional<std::uint32_t> failed;

    void note_failed(std::uint32_t session) {
      failed = std::min(failed.value_or(session), session);
    }
  };

  struct Session {
    enum class State : std::uint8_t { opening, open, closing, closed };

    bool is_awaited() const {
      return state == State::opening || (state == State::open && unanswered > 0);
    }

    State state = State::opening;
    std::uint32_t uplink = 0;
    std::uint32_t tries = 0;
    Duration unpolled_at_open{};  // See unpolled_time().
    aggregation::Grant grant{};
    std::string reason;
    std::array<Flow, kFlows> flows;
    std::uint32_t unanswered = 0;  // Fragments.
    Rank awaited_host = aggregation::kNoHost;
    Time last_moved{};
    Time last_heard{};
    std::optional<Time> asked_at;
  };

  void on_grant(std::uint32_t uplink, const aggregation::Grant& grant) override;
  MutableBytes place_result(std::uint32_t uplink, const aggregation::Frame& frame) override;
  void on_result(std::uint32_t uplink, const aggregation::Frame& frame) override;
  void on_pong(std::uint32_t uplink, Rank awaited_host) override;
  void on_closed(std::uint32_t uplink, std::string_view reason) override;

  void open(std::uint32_t index);
  void end(Transfer& transfer, Status status);
  void end_session(std::uint32_t index, std::string_view reason);
  // Grows whenever the endpoint is not being polled.
  Duration unpolled_time() const {
    return aggregators_->platform->now() - *aggregators_->polled_time;
  }
  void send_batches();
  void send_batch(FlowIndex flow, std::size_t earlier_bytes);
  void send(std::uint32_t index, Transfer& transfer);
  Transfer& transfer_of(std::uint32_t uplink, const aggregation::Frame& result,
                        Transfer::State expected);
  void note_moved(Session& session) const;

  Aggregators* aggregators_;
  TransferLog* log_;
  aggregation::Request request_;
  std::vector<Session> sessions_;
  std::uint32_t opening_ = 0;
  std::uint32_t closing_ = 0;
  Time next_tick_{};
  std::array<Batch, kFlows> batches_;
  std::vector<std::uint32_t> to_open_again_;
  std::vector<std::uint32_t> session_of_;          // By uplink.
  std::unique_ptr<aggregation::Uplinks> uplinks_;  // Null if none could be made.
};

}  // namespace sharp
