#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk.hpp"
#include "engine/exec/offload/team_sessions.hpp"

namespace sharp {

// Runs the `offload` and `collect` steps of one group: see Aggregation.
//
// An aggregator can die when some hosts have a result and others do not. So no host lets a result
// replace its operand until the team has voted that all have theirs. Otherwise all operands are
// still intact, and the team reduces that part of the chunk itself.
class Offload : NonMovable {
 public:
  // What a ChunkRunner is working on.
  struct Work {
    FlowIndex flow;
    const Request* request;
    Chunk* chunk;
    const Step* step;
    Sends* sends;
  };

  // What the runner is to do next.
  enum class Next : std::uint8_t {
    wait,      // Make the same call again.
    exchange,  // Run the steps after `offload`, on the chunk as it has been narrowed.
    collect,   // Skip them.
    go_on,     // Run those after `collect`.
  };

  // `sequence` is always that of the group's running call.
  Offload(Aggregators& aggregators, Channel& channel, const PlanCache& plans,
          const aggregation::JobKey& job, const std::uint64_t& sequence, bool wants_verbs)
      : aggregators_(&aggregators),
        channel_(&channel),
        plans_(&plans),
        job_(job),
        sequence_(&sequence),
        wants_verbs_(wants_verbs) {}

  Next offload(const Work& work);
  Next collect(const Work& work);

  // These two are for as long as a call runs.
  void poll();
  void tick();

  // As in ChunkRunner. The group has failed, so all its sessions end.
  void cancel(FlowIndex flow);
  bool drain(FlowIndex flow);
  std::optional<Rank> awaited_member(FlowIndex flow) const;
  // Null unless it waits for one.
  const Aggregators::Entry* awaited_aggregator() const;

 private:
  enum class Stage : std::uint8_t { idle, opening, agreeing, streaming, voting, repeating };

  // Of one chunk.
  struct State {
    Stage stage = Stage::idle;
    const Aggregation* team = nullptr;
    std::size_t cut = 0;  // The aggregators have so many bytes of the range, or of each block.
    std::size_t bytes = 0;
    std::size_t verbs_bytes = 0;
    // Where the results go, unless they can go to the output without replacing the operands.
    ScratchBuffer* staging = nullptr;
    std::byte* staged = nullptr;
    std::uint32_t lost_session = 0;
    TeamVote vote;
  };

  bool set_up(const Work& work);
  std::uint32_t choose_share(const Work& work, const TeamSessions::Choice& choice);
  void deal(const Work& work, const TeamSessions::Choice& choice);
  void add_fragments(const Work& work, std::uint32_t session, std::uint32_t round,
                     Sessions::Fragment piece);
  std::optional<TeamSessions::Complaint> read_complaint(const State& state) const;
  Next act_on_vote(const Work& work);
  Next finish(const Work& work);
  void release_staging(State& state);

  Aggregators* aggregators_;
  Channel* channel_;
  const PlanCache* plans_;
  aggregation::JobKey job_;
  const std::uint64_t* sequence_;
  bool wants_verbs_;
  bool is_agreed_ = false;
  std::uint64_t logged_megabits_ = 0;
  std::array<State, kFlows> flows_;
  std::optional<TeamSessions> team_;  // From the first call on.
};

}  // namespace sharp
