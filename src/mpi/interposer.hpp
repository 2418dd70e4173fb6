#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "base/pinned.hpp"
#include "mpi/communicators.hpp"
#include "mpi/endpoint.hpp"
#include "mpi/meeting.hpp"
#include "mpi/reductions.hpp"
#include "mpi/settings.hpp"
#include "mpi/tally.hpp"

namespace sharp::mpi {

// The interposer's state in one process, and the decision of which communicators get a group. It is
// made once MPI has started, and never destroyed.
//
// MPI_COMM_WORLD joins in MPI_Init, which settles for the whole job whether the provider works.
// Other communicators join once they have been used enough to pay for it. A program that has only
// sessions settles it for each communicator, at its first collective.
class Interposer : Pinned {
 public:
  // Null until some call has gone to the provider, which spares the short path all other checks.
  static Interposer* serving() { return serving_.load(std::memory_order_acquire); }
  void start_serving() { serving_.store(this, std::memory_order_release); }

  // Collective over MPI_COMM_WORLD. Throws Failure in strict mode.
  void start_world();

  // Whether MPI_Finalize has gone too far for MPI's objects to be asked about.
  bool has_finished() const { return has_finished_; }

  bool is_null(MPI_Comm comm) const { return comm == MPI_Comm{} || comm == no_comm_; }
  // Collective, the first time that it is given a communicator.
  Communicator& find(MPI_Comm comm) {
    Communicator& communicator = communicators_.find(comm);
    if (communicator.standing == Outcome::not_joined_yet && !communicator.is_introduced)
        [[unlikely]] {
      introduce(communicator);
    }
    return communicator;
  }

  Communicator* find_recent(MPI_Comm comm) { return communicators_.find_recent(comm); }

  // Counts a valid call on a communicator that is `not_joined_yet`, and joins if it is time.
  // Collective, and `bytes` must be the same on all members.
  void note_use(Communicator& communicator, std::size_t bytes);

  void count(Kind kind, Outcome outcome) {
    if (reports_.load(std::memory_order_relaxed)) tally_.add(kind, outcome);
  }

  const Settings& settings() const { return settings_; }
  const Reductions& reductions() const { return reductions_; }
  Endpoint& endpoint() { return *endpoint_; }
  // Null unless MPI_COMM_WORLD is on the provider.
  Endpoint* world_endpoint() const {
    return world_ != nullptr && !has_finished_ && world_->standing == Outcome::taken
               ? endpoint_.get()
               : nullptr;
  }

 private:
  void introduce(Communicator& communicator);
  void open_endpoint();
  Meeting meet(Communicator& communicator);
  void join(Communicator& communicator);
  void give_up(Communicator& communicator, const Meeting& meeting, const std::string& why);
  void finish_world();
  // At exit, for a program that has only sessions and so no MPI_Finalize.
  void report_alone() const noexcept;

  static inline constinit std::atomic<Interposer*> serving_ = nullptr;

  Settings settings_ = Settings::read();
  Reductions reductions_;
  Tally tally_;
  std::atomic<bool> reports_ = settings_.report;
  std::atomic<bool> has_warned_ = false;

  std::once_flag opened_;
  std::unique_ptr<Endpoint> endpoint_;
  Card card_;
  std::string failure_;  // Why there is no endpoint.
  std::atomic<std::uint64_t> joins_ = 0;

  Communicators communicators_;
  MPI_Comm no_comm_ = MPI_COMM_NULL;
  Communicator* world_ = nullptr;
  bool has_finished_ = false;
};

// MPI_Init_thread, or with a null `provided`, MPI_Init.
int initialize(int* argc, char*** argv, int required, int* provided) noexcept;

}  // namespace sharp::mpi
