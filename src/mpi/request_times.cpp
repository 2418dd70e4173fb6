#include "mpi/request_times.hpp"

#include <mutex>
#include <new>
#include <unordered_map>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {
namespace {

struct TimedRequests {
  std::mutex mutex;
  std::unordered_map<MPI_Request, Function> functions;
  MPI_Request none = MPI_REQUEST_NULL;
};

// A PMPI tool's wait calls the PMPI_ form, which must not be timed again.
bool& is_timing_completion() {
  thread_local bool is_timing = false;
  return is_timing;
}

}  // namespace

bool times_requests() noexcept try {
  return is_right_library() && immortal<Interposer>().reports();
} catch (...) {
  return false;
}

void note_timed_request(MPI_Request request, Function function) noexcept try {
  auto& timed = immortal<TimedRequests>();
  const std::scoped_lock lock(timed.mutex);
  timed.functions[request] = function;
} catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): the report will lack its waits.
}

void forget_timed_request(MPI_Request request) noexcept {
  auto& timed = immortal<TimedRequests>();
  const std::scoped_lock lock(timed.mutex);
  timed.functions.erase(request);
}

TimedCompletion::TimedCompletion(std::span<const MPI_Request> requests) noexcept {
  if (is_timing_completion() || !times_requests()) return;
  auto& timed = immortal<TimedRequests>();
  try {
    const std::scoped_lock lock(timed.mutex);
    if (timed.functions.empty()) return;
    for (const MPI_Request& request : requests) {
      if (request != timed.none) ++requests_;
      const auto found = timed.functions.find(request);
      if (found != timed.functions.end()) shares_.push_back({&request, request, found->second});
    }
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): the report will lack the rest.
  }
  if (shares_.empty()) return;
  is_timing_completion() = true;
  began_ = CallCounter::Clock::now();
}

TimedCompletion::~TimedCompletion() {
  if (shares_.empty()) return;
  const CallCounter::Clock::duration each = (CallCounter::Clock::now() - began_) / requests_;
  is_timing_completion() = false;
  for (const Share& share : shares_) {
    Interposer::existing().counter().add_time(share.function, each);
    if (*share.request != share.before) forget_timed_request(share.before);
  }
}

}  // namespace sharp::mpi
