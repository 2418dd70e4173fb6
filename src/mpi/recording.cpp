#include "mpi/recording.hpp"

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <utility>

#include "base/immortal.hpp"
#include "mpi/awaited.hpp"
#include "mpi/local_channel.hpp"

namespace sharp::mpi {
namespace {

// Where the records go. A session's threads may still be in calls when MPI_Finalize closes the
// endpoint, so each use of it holds the lock shared.
struct RecordSink {
  std::shared_mutex mutex;
  fid_ep* endpoint = nullptr;
  const sharp_ops_ep* extension = nullptr;
  bool has_threads = true;
};

// The sequence number of the non-blocking collective that this thread has just handed back, until
// its request is noted. Otherwise 0.
std::uint64_t& sequence_of_new_request() {
  thread_local std::uint64_t sequence = 0;
  return sequence;
}

}  // namespace

Recording::Recording(fid_ep* endpoint, const sharp_ops_ep& extension) noexcept {
  if (extension.trace_mpi(endpoint) != 0) return;
  auto& sink = immortal<RecordSink>();
  sink.endpoint = endpoint;
  sink.extension = &extension;
  try {
    if (has_live_world()) {
      int level = MPI_THREAD_MULTIPLE;
      check(library().Query_thread(&level));
      sink.has_threads = level == MPI_THREAD_MULTIPLE;
      immortal<Outstanding>().ranks().start();
    }
  } catch (...) {  // NOLINT(*-empty-catch): calls are recorded without their peers.
  }
  is_on_.store(true, std::memory_order_release);
}

Recording::~Recording() {
  if (!is_on_.exchange(false)) return;
  while (RecordedCall* call = RecordedCall::innermost()) call->end();
  immortal<Outstanding>().ranks().stop();
  auto& sink = immortal<RecordSink>();
  const std::scoped_lock lock(sink.mutex);
  sink.endpoint = nullptr;
}

RecordedCall*& RecordedCall::innermost() {
  thread_local RecordedCall* call = nullptr;
  return call;
}

RecordedCall::RecordedCall(const char* name, std::span<const Awaited> awaited) noexcept {
  const auto is_collective = [](const Awaited& each) {
    return each.kind == Awaited::Kind::collective;
  };
  const bool is_for_collectives = !awaited.empty() && std::ranges::all_of(awaited, is_collective);
  try {
    begin(name, awaited, is_for_collectives ? SHARP_MPI_COLLECTIVE : SHARP_MPI_POINT_TO_POINT);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the call goes unrecorded.
  }
}

[[gnu::noinline]] void RecordedCall::begin_collective(const char* name, MPI_Comm comm,
                                                      CallClass what) noexcept {
  try {
    auto& outstanding = immortal<Outstanding>();
    Awaited awaited = outstanding.collective(comm);
    outstanding.number(awaited);
    const bool gives_request =
        what == CallClass::collective && std::string_view(name).starts_with("MPI_I");
    sequence_of_new_request() = gives_request ? awaited.sequence : 0;
    begin(name, {&awaited, 1}, static_cast<std::uint8_t>(what));
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the call goes unrecorded.
  }
}

void RecordedCall::begin(const char* name, std::span<const Awaited> awaited, std::uint8_t kind) {
  auto& sink = immortal<RecordSink>();
  std::string peers;
  sharp_trace_mpi call = immortal<Outstanding>().describe(awaited, peers);
  call.kind = kind;
  if (sink.has_threads) call.flags |= SHARP_MPI_THREADS;

  const std::shared_lock lock(sink.mutex);
  if (sink.endpoint != nullptr &&
      sink.extension->begin_mpi(sink.endpoint, name, peers.c_str(), &call, &record_) == 0) {
    outer_ = std::exchange(innermost(), this);
  }
}

[[gnu::noinline]] void RecordedCall::end() noexcept {
  innermost() = outer_;
  sharp_trace_record* record = std::exchange(record_, nullptr);
  auto& sink = immortal<RecordSink>();
  const std::shared_lock lock(sink.mutex);
  if (sink.endpoint != nullptr) sink.extension->end_mpi(sink.endpoint, record, has_failed_ ? 1 : 0);
}

void note_collective_request(MPI_Request request, MPI_Comm comm) noexcept {
  if (!Recording::is_on()) return;
  auto& outstanding = immortal<Outstanding>();
  Awaited awaited = outstanding.collective(comm);
  awaited.sequence = std::exchange(sequence_of_new_request(), 0);
  outstanding.note(request, std::move(awaited));
}

void forget_request(MPI_Request request) noexcept {
  if (Recording::is_on()) immortal<Outstanding>().forget(request, UINT64_MAX);
}

}  // namespace sharp::mpi
