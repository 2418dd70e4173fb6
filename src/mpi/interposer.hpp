#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/non_movable.hpp"
#include "mpi/communicators.hpp"
#include "mpi/endpoint.hpp"
#include "mpi/reductions.hpp"
#include "mpi/report.hpp"
#include "mpi/settings.hpp"
#include "mpi/wireup.hpp"

namespace sharp::mpi {

// The interposer's state in one process, and the decision of which communicators get a group. It is
// made once MPI has started, and never destroyed.
//
// MPI_COMM_WORLD joins in MPI_Init, which decides for the whole job whether the provider works.
// Other communicators get subgroups of it (subgroups.cpp). In a program that has only sessions, a
// communicator that is not made from another joins, and decides, at its first blocking collective.
class Interposer : NonMovable {
 public:
  Interposer() { existing_ = this; }
  // For a caller that knows of something which it has made. Making it may throw, and this cannot.
  static Interposer& existing() noexcept { return *existing_; }

  // Null until a call has run on the provider, so the fast path needs no other check of start-up.
  // It stays null for a report, which the fast path leaves out.
  static Interposer* serving() { return serving_.load(std::memory_order_acquire); }
  void start_serving() { serving_.store(reports() ? nullptr : this, std::memory_order_release); }

  // Collective over MPI_COMM_WORLD. Throws Failure in strict mode.
  void start_world();

  // Whether MPI_Finalize has gone too far for MPI's objects to be asked about.
  bool has_finished() const { return has_finished_; }

  // Whether the program has only sessions. Intel MPI then still claims that MPI_Init was called.
  bool runs_on_session() const {
    return world_ == nullptr && is_open_ && transport_ &&
           transport_->communicator().has_own_session();
  }
  // Wraps the call that ends the last session, and returns its result.
  int end_mpi(const std::function<int()>& finalize);

  // A cached call would bypass a PMPI tool, and would not notice a revoked communicator.
  bool may_cache_calls() const { return may_cache_calls_; }

  Communicators& communicators() { return communicators_; }
  // Collective, the first time that it is given a communicator.
  void set_up_if_new(Communicator& communicator) {
    if (communicator.state == Outcome::not_joined_yet && !communicator.is_set_up) [[unlikely]] {
      set_up(communicator);
    }
  }

  // Comes before a valid collective on a communicator that is `not_joined_yet`. Its state is then
  // `taken`, or says why not, alike on all members, which must give the same arguments. If it
  // throws, the call must fail.
  void ensure_group(Communicator& communicator, std::size_t bytes, bool may_wait);
  // Collective over a communicator that is `taken`, and never waits. The group has its own order of
  // collectives. Throws Failure.
  Group duplicate_group(Communicator& communicator);
  // MPI has made a communicator, or MPI_COMM_NULL. Only MPI_Comm_create_group has a tag.
  void note_child(MPI_Comm parent_handle, MPI_Comm handle, std::optional<int> tag);
  void open_if_traced(Communicator& communicator);

  bool reports() const { return reports_.load(std::memory_order_relaxed); }
  CallCounter& counter() { return counter_; }
  // These are for the report, and do nothing without one.
  CallCounter::Clock::time_point start_timing() const {
    return reports() ? CallCounter::Clock::now() : CallCounter::Clock::time_point();
  }
  void count(Function function, Outcome outcome, CallCounter::Clock::time_point began) {
    if (reports()) counter_.add(function, outcome, began);
  }
  void note(Function function, Note note) {
    if (reports()) counter_.add(function, note);
  }
  void note_staging(const PreparedCall& prepared) {
    if (!prepared.has_device_buffer()) return;
    note(prepared.function(), prepared.has_long_device_buffer() ? Note::staged_long : Note::staged);
  }

  const Settings& settings() const { return settings_; }
  const Reductions& reductions() const { return reductions_; }
  // Null if the endpoint is not on MPI.
  const Transport* transport() const { return transport_.get(); }
  Endpoint& endpoint() { return *endpoint_; }
  // Null unless MPI_COMM_WORLD is on the provider.
  Endpoint* world_endpoint() const {
    return world_ != nullptr && !has_finished_ && world_->state == Outcome::taken ? endpoint_.get()
                                                                                  : nullptr;
  }

 private:
  void set_up(Communicator& communicator);
  void describe_self();
  Survey open_endpoint(const Communicator& communicator);
  void close_endpoint(std::optional<MPI_Comm> alive);
  Wireup exchange_info(Communicator& communicator);
  void join(Communicator& communicator);
  void join_as_ancestor(Communicator& communicator);
  void open_subgroup(Communicator& communicator, const Members& members);
  void fall_back(Communicator& communicator, const Wireup& wireup, const std::string& why);
  AggregatorUse aggregator_use() const;
  void finish_world();
  // At exit, for a program that has only sessions and so no MPI_Finalize.
  void report_alone() const noexcept;

  static inline constinit Interposer* existing_ = nullptr;
  static inline constinit std::atomic<Interposer*> serving_ = nullptr;

  Settings settings_ = Settings::read();
  Reductions reductions_;
  CallCounter counter_;
  AggregatorUse earlier_use_;  // By the endpoints that have closed.
  std::atomic<bool> reports_ = settings_.report;
  std::atomic<bool> has_warned_ = false;

  std::once_flag described_;
  std::once_flag watching_;
  std::mutex opening_;
  std::atomic<bool> is_open_ = false;  // Or it has failed to open. The next two are then settled.
  std::unique_ptr<Transport> transport_;  // Null on an inner provider.
  std::unique_ptr<Endpoint> endpoint_;
  bool may_cache_calls_ = false;
  WireupInfo own_info_;
  std::string failure_;  // Why there is no endpoint.
  std::atomic<std::uint64_t> joins_ = 0;

  Communicators communicators_;
  Communicator* world_ = nullptr;
  std::atomic<bool> has_finished_ = false;
};

}  // namespace sharp::mpi
