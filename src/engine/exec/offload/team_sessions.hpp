#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/exec/offload/round_robin.hpp"
#include "engine/exec/offload/sessions.hpp"
#include "engine/exec/offload/team_vote.hpp"

namespace sharp {

// The sessions that a team has agreed to use, and how it deals fragments to them. It changes only
// by votes, and so is the same on all members.
//
// Flows run independently, and members finish their votes in different orders. So each flow knows
// only the sessions that it has dropped itself, until share_drops().
class TeamSessions : NonMovable {
 public:
  struct Choice {
    AggregatorCapacity capacity;
    std::uint32_t aggregators = 0;
    RoundRobin turns;
  };

  // A host lacks results from a session.
  struct Complaint {
    std::uint32_t session;
    Rank host;
  };

  TeamSessions(Aggregators& aggregators, Channel& channel, const aggregation::JobKey& job,
               const Shape& shape, const Aggregation& team, bool wants_verbs);

  Sessions& sessions() { return sessions_; }
  const Sessions& sessions() const { return sessions_; }

  // The first vote, with a ballot for each session. The second call throws Error if aggregators are
  // required, and some cannot be used.
  void describe_grants(std::vector<Ballot>& ballots) const;
  void accept_grants(std::span<const Ballot> ballots);

  const Choice& choice(FlowIndex flow, const Aggregation& team);
  // The first ends the session for this rank. The second also takes it from a flow, after its vote.
  void close(Complaint complaint);
  void drop(FlowIndex flow, Complaint complaint);
  // Call it only where all members have had the same votes.
  void share_drops();
  // Tells the user that a session has been dropped.
  void report_loss(std::uint32_t session) const;
  // Throws Error if aggregators are required.
  void note_none_left() const;

 private:
  // Of a session, in Mb/s: if all those of its aggregator are busy, and if only it is.
  struct Rates {
    std::uint64_t among_all;
    std::uint64_t alone;
  };

  static constexpr std::uint8_t kAllFlows = (1U << kFlows) - 1;

  static aggregation::Request make_request(Aggregators& aggregators, const Channel& channel,
                                           const Shape& shape, const Aggregation& team);
  Rates rates_of(std::uint32_t session, std::uint32_t teams) const;
  std::string describe(std::uint32_t session) const;
  void warn(std::uint32_t session, const std::string& text) const;

  Aggregators* aggregators_;
  const Shape* shape_;
  const Aggregation* team_;
  aggregation::Request request_;
  Sessions sessions_;
  std::vector<std::uint8_t> dropped_by_;  // For each session, a bit for each flow.
  bool has_unshared_drops_ = false;
  std::uint32_t last_dropped_ = 0;
  // For so many teams. Empty when it has to be worked out again.
  std::array<std::optional<std::pair<std::uint32_t, Choice>>, kFlows> choices_;
};

}  // namespace sharp
