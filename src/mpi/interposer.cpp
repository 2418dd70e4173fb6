#include "mpi/interposer.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "base/immortal.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/forwarding.hpp"
#include "mpi/gpu_drivers.hpp"
#include "mpi/progress_hook.hpp"

namespace sharp::mpi {
namespace {

bool may_have_threads() {
#ifdef OPEN_MPI
  // Open MPI may grant a session a higher thread level than MPI_Init has given.
  if (find_function("PMPI_Session_init") != nullptr) return true;
#endif
  int level = MPI_THREAD_MULTIPLE;
  library().Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

}  // namespace

void Interposer::start_world() {
  if (world_ != nullptr) return;  // A tool's MPI_Init has called MPI_Init_thread.
  const Library& mpi = library();
  world_ = &communicators_.find(mpi.world);
  if (transport_) transport_->communicator().note_world();

  // MPI_Finalize begins by deleting these attributes, the earliest last. So this comes after the
  // clean-up of other libraries, which may still call collectives.
  const auto on_finalize = [](MPI_Comm, int, void*, void* self) -> int {
    try {
      static_cast<Interposer*>(self)->finish_world();
    } catch (...) {
      return MPI_ERR_OTHER;
    }
    return MPI_SUCCESS;
  };
  check(mpi.Comm_set_attr(mpi.self, make_keyval(on_finalize, this), nullptr));

  // A tool's MPI_Init may have called collectives, and so have joined already.
  if (world_->state == Outcome::not_joined_yet) {
    barrier_in_init(*world_);
    join_as_ancestor(*world_);
  }
  if (world_->rank == 0 && !settings_.unknown.empty()) say(settings_.unknown);
  if (world_->strict_error) throw Failure(*world_->strict_error);
}

void Interposer::set_up(Communicator& communicator) {
  if (world_ == nullptr) {
    barrier_at_first_collective(communicator);
    exchange_info(communicator);
  } else if (world_->state == Outcome::provider_off) {
    communicator.state = Outcome::provider_off;
    communicator.strict_error = world_->strict_error;
  }
  communicator.is_set_up = true;
}

void Interposer::describe_self() {
  const std::uint64_t of_tools = collectives_of_tools();
  may_cache_calls_ = of_tools == 0 && !fault_tolerance().is_on();
  own_info_ = {
      .settings = settings_.digest(),
      .collectives_of_tools = of_tools,
      .is_strict = settings_.strict,
      .wants_report = settings_.report,
      // Checked before libfabric starts, since that may load a GPU driver itself.
      .device_memory = settings_.device_memory ? *settings_.device_memory : GpuDrivers::survey()};
  if (settings_.device_memory == DeviceMemory::none) GpuDrivers::ignore();
  if (world_ == nullptr && settings_.report) {
    static_cast<void>(std::atexit([] { immortal<Interposer>().report_alone(); }));
  }
}

// The endpoint goes on MPI if the first communicator to get here holds the whole job, as
// MPI_COMM_WORLD does. An inner provider may have a slower network than MPI, so unless it is named
// it serves only a communicator on one host.
Survey Interposer::open_endpoint(const Communicator& communicator) {
  while (true) {
    // Two threads that waited for this lock in opposite orders on two ranks would never go on.
    std::unique_lock claim(opening_, std::defer_lock);
    const bool is_busy = !is_open_ && !claim.try_lock();
    const bool is_open = is_open_;
    const Survey survey(communicator, is_open, is_busy);
    if (survey.is_any_busy) continue;
    if (is_open) return survey;

    if (!survey.is_any_open && !survey.names_inner_provider) {
      if (auto job = PrivateCommunicator::make(communicator.handle)) {
        transport_ = std::make_unique<Transport>(std::move(job));
      }
    }
    if (!transport_ && !survey.may_use_inner_provider()) return survey;
    try {
      if (!settings_.invalid.empty()) throw std::runtime_error(settings_.invalid);
      endpoint_ = std::make_unique<Endpoint>(
          transport_.get(), world_ == nullptr || may_have_threads(), survey.is_one_host);
      if (endpoint_->name().size() > own_info_.name.size()) {
        throw std::runtime_error("its address is too long");
      }
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
    is_open_ = true;
    return survey;
  }
}

void Interposer::close_endpoint(std::optional<MPI_Comm> alive) {
  finish_releases();
  earlier_use_ = aggregator_use();
  if (transport_ && !transport_->shut_down(alive)) std::ignore = endpoint_.release();
  endpoint_.reset();
  transport_.reset();
  failure_.clear();
  is_open_ = false;
}

Wireup Interposer::exchange_info(Communicator& communicator) {
  std::call_once(described_, [&] { describe_self(); });
  const Survey survey = open_endpoint(communicator);
  WireupInfo own = own_info_;
  own.key = ++joins_;
  const bool has_network = is_open_ && (transport_ || survey.may_use_inner_provider());
  const std::string failure =
      has_network ? failure_
                  : "the first communicator with a collective did not hold the whole job, so MPI "
                    "cannot carry its transfers between hosts; set FI_SHARP_PEER_PROVIDER";
  own.has_failed = !failure.empty();
  if (!own.has_failed) {
    own.transport = transport_ ? transport_->id() : 0;
    own.name_size = static_cast<std::uint32_t>(endpoint_->name().size());
    copy_bytes(own.name.data(), endpoint_->name());
  }
  Wireup wireup(communicator, own, failure);
  communicator.device_memory =
      std::ranges::max(wireup.members, {}, &WireupInfo::device_memory).device_memory;
  if (wireup.any(&WireupInfo::wants_report)) reports_ = true;
  if (!wireup.error.empty()) fall_back(communicator, wireup, wireup.error);
  return wireup;
}

// The key keeps apart the joins of two threads whose communicators have the same members.
void Interposer::join(Communicator& communicator) {
  const Wireup wireup = exchange_info(communicator);
  if (!wireup.error.empty()) return;
  std::string failure;
  try {
    std::vector<client::Name> names;
    for (const WireupInfo& info : wireup.members) names.push_back(info.endpoint_name());
    communicator.group =
        endpoint_->join(names, wireup.members.front().key, communicator.progress());
  } catch (const std::exception& error) {
    failure = error.what();
  }
  communicator.state = Outcome::provider_off;  // In case the vote throws.
  const std::string first_failure = vote(communicator, failure, *endpoint_);
  communicator.state = Outcome::taken;
  if (!first_failure.empty()) return fall_back(communicator, wireup, first_failure);
  std::call_once(watching_, GpuDrivers::watch);  // The provider has loaded all that it needs.
}

void Interposer::fall_back(Communicator& communicator, const Wireup& wireup,
                           const std::string& why) {
  communicator.state = Outcome::provider_off;
  communicator.group = {};
  if (wireup.any(&WireupInfo::is_strict)) {
    communicator.strict_error.emplace(MPI_ERR_OTHER, why);
  } else if (communicator.rank == 0 && !has_warned_.exchange(true)) {
    say(fmt::format("using MPI's own collectives, since {}", why));
  }
}

AggregatorUse Interposer::aggregator_use() const {
  AggregatorUse use = earlier_use_;
  if (endpoint_) use.add(endpoint_->aggregation());
  return use;
}

// The allreduce of the counts is also a barrier, after which no rank needs this endpoint.
void Interposer::finish_world() {
  has_finished_ = true;
  const Library& mpi = library();
  // Members may have died, and MPI_COMM_WORLD may be revoked.
  MPI_Comm comm = fault_tolerance().is_on() ? fault_tolerance().shrink(mpi.world) : mpi.world;
  const Communicator alive = examine(comm);
  CallCounter::Counts all = counter_.counts();
  AggregatorUse use = aggregator_use();
  bool is_whole = true;
  const auto reduce = [&](auto& numbers, MPI_Op op) {
    constexpr int kCount = sizeof numbers / sizeof(std::uint64_t);
    is_whole &= mpi.Allreduce(MPI_IN_PLACE, &numbers, reports_ ? kCount : 1, MPI_UINT64_T, op,
                              comm) == MPI_SUCCESS;
  };
  reduce(all, MPI_SUM);
  if (reports_) {
    reduce(use.sums, MPI_SUM);
    reduce(use.maxima, MPI_MAX);
  }
  if (is_whole && reports_ && alive.rank == 0) {
    say(describe(all, fmt::format("{} rank{}, summed", alive.size, alive.size > 1 ? "s" : "")) +
        describe(use));
  }
  communicators_.forget_all();
  communicators_.close_groups();
  close_endpoint(comm != mpi.world ? std::optional(comm) : std::nullopt);
  if (comm != mpi.world) mpi.Comm_free(&comm);
}

int Interposer::end_mpi(const std::function<int()>& finalize) {
  const bool had_finished = has_finished_.exchange(true);
  communicators_.forget_all();
  if (transport_) {  // It cannot outlive MPI, whose end waits for all processes anyway.
    communicators_.close_groups();
    close_endpoint(std::nullopt);
  }
  const int code = finalize();
  has_finished_ = had_finished;
  return code;
}

void Interposer::report_alone() const noexcept {
  if (world_ != nullptr) return;
  try {
    say(describe(counter_.counts(), fmt::format("process {}", ::getpid())) +
        describe(aggregator_use()));
  } catch (const std::exception& error) {
    say(error.what());
  }
}

}  // namespace sharp::mpi
