#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "evidence.hpp"

namespace sharp::trace {

// A call that a rank of an MPI program is blocked in. Ranks are the job's.
struct Wait {
  using Peers = std::shared_ptr<const std::set<Rank>>;  // Shared, since all ranks may have all.

  const Observation* call;
  std::string text;  // Like "MPI_Recv from rank 0 with tag 7".
  Peers peers;       // Never null.
  // It cannot end before each of the peers has moved. Otherwise one of them may be enough, or the
  // record does not tell which of them it still waits for.
  bool needs_all = false;
  bool has_other_peers = false;  // The trace does not know them.
};

// Who waits for whom in an MPI program, across MPI's calls and the provider's collectives.
class WaitGraph {
 public:
  WaitGraph(const Job& job, const Evidence& evidence);

  // A rank has several only if it has several threads.
  const std::vector<Wait>& waits_of(Rank rank) const;

  // Cycles of ranks that can never go on. Each rank waits for the next, and the last for the first.
  std::vector<std::vector<Rank>> deadlocks() const;

 private:
  // The members of a collective that MPI runs, by how far they have come.
  struct Attendance {
    Wait::Peers members;
    std::set<Rank> absent;
    std::map<std::string, std::set<Rank>> inside;  // By the name of their call.
    bool is_certain = true;                        // No member's records are lacking.
  };

  void add_rank(Rank rank, std::vector<const Observation*> calls);
  Wait wait_in_provider(const Observation& call);
  Wait wait_for_requests(const Observation& call, const std::vector<const Observation*>& running);
  Wait wait_in_collective(const Observation& call);
  Wait wait_in_transfer(const Observation& call);
  const Attendance& attendance(const std::string& members, std::uint64_t sequence);
  Wait::Peers listed(const std::string& list);

  bool may_end(Rank rank, const Wait& wait, const std::set<Rank>& stuck) const;
  bool may_be_moving_data(const Wait& wait, Rank peer) const;
  Rank blocker_of(Rank rank, const std::set<Rank>& stuck) const;

  const Job* job_;
  const Evidence* evidence_;
  std::map<Rank, std::vector<Wait>> waits_;
  std::map<std::string, std::map<Rank, const Observation*>> latest_;  // By list of members.
  std::map<std::string, Wait::Peers> lists_;
  std::map<std::pair<std::string, std::uint64_t>, Attendance> attendances_;
  // Those worked out already, for the other members. By group and sequence number.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Wait> in_provider_;
};

}  // namespace sharp::trace
