#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/non_movable.hpp"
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
class Interposer : NonMovable {
 public:
  // Null until some call has gone to the provider, which spares the short path all other checks.
  static Interposer* serving() { return serving_.load(std::memory_order_acquire); }
  void start_serving() { serving_.store(this, std::memory_order_release); }

  // Collective over MPI_COMM_WORLD. Throws Failure in strict mode.
  void start_world();

  // Whether MPI_Finalize has gone too far for MPI's objects to be asked about.
  bool has_finished() const { return has_finished_; }

  // Surrounds the call that ends the last session, and gives its result.
  int end_mpi(const std::function<int()>& finalize);

  // A cached call would pass a PMPI tool by, and not notice that its communicator is revoked.
  bool may_cache_calls() const { return may_cache_calls_; }

  Communicators& communicators() { return communicators_; }
  // Collective, the first time that it is given a communicator.
  void introduce_if_new(Communicator& communicator) {
    if (communicator.standing == Outcome::not_joined_yet && !communicator.is_introduced)
        [[unlikely]] {
      introduce(communicator);
    }
  }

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
  bool may_cache_calls_ = false;
  Card card_;
  std::string failure_;  // Why there is no endpoint.
  std::atomic<std::uint64_t> joins_ = 0;

  Communicators communicators_;
  Communicator* world_ = nullptr;
  std::atomic<bool> has_finished_ = false;
};

}  // namespace sharp::mpi
