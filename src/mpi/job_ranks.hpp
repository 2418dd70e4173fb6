#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"

namespace sharp::mpi {

// As sharp_trace_mpi::peers has them. Ranks may come in any order, and more than once.
std::string list_ranks(std::vector<std::uint32_t> ranks);

// Some processes, by their ranks in the job.
struct JobMembers {
  explicit JobMembers(std::vector<std::uint32_t> in_job);

  std::vector<std::uint32_t> ranks;  // SHARP_TRACE_NO_RANK for a process of another job.
  bool has_stranger;                 // There is such a process.
  std::string list;
};

// Translates the ranks of communicators to those of MPI_COMM_WORLD. It is safe from any thread.
//
// It remembers groups, and holds a reference to each so that MPI cannot reuse the handle. An
// attribute would not do, since calls may come from the callbacks that delete attributes.
class JobRanks : NonMovable {
 public:
  using Members = std::shared_ptr<const JobMembers>;

  // MPI_COMM_WORLD must exist from the one call until the other. Outside them nothing is known.
  void start();
  void stop();

  // Both return null if they do not know, and throw Reported for a handle that is not valid.
  // The processes that a point-to-point call on `comm` can name, by their ranks there.
  Members peers(MPI_Comm comm);
  // Those that take part in a collective on it, which for an intercommunicator is both groups.
  Members participants(MPI_Comm comm);

 private:
  using GetGroup = int (*)(MPI_Comm, MPI_Group*);

  bool can_ask(MPI_Comm comm) const { return world_ && comm != MPI_Comm{} && comm != no_comm_; }
  static bool is_intercommunicator(MPI_Comm comm);
  Members find(MPI_Comm comm, GetGroup get_group);
  Members translate(MPI_Group group) const;
  void forget_groups();

  // NOLINTNEXTLINE(readability-identifier-naming)
  SHARP_PMPI(Comm_remote_group);
  MPI_Comm no_comm_ = MPI_COMM_NULL;
  MPI_Group world_group_{};
  Members world_;
  std::mutex mutex_;
  std::unordered_map<MPI_Group, Members> groups_;
};

}  // namespace sharp::mpi
