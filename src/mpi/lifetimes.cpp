#include "mpi/lifetimes.hpp"

#include <mutex>

#include "base/immortal.hpp"
#include "mpi/arrival.hpp"
#include "mpi/interposer.hpp"

namespace sharp::mpi {
namespace {

template <class Body>
int reporting_to_world(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    return report_current(library().world);
  }
}

int start_unfit_library(const PassOn& pass_on) {
  return is_strict() ? MPI_ERR_OTHER : pass_on();
}

// Threads may begin and end sessions at once.
struct Sessions {
  std::recursive_mutex mutex;
  int open = 0;  // Or being opened.
};

bool has_live_world() {
  int has_begun = 0;
  int has_ended = 0;
  check(library().Initialized(&has_begun));
  check(library().Finalized(&has_ended));
  return has_begun != 0 && has_ended == 0;
}

}  // namespace

int initialize(const PassOn& pass_on) noexcept {
  tell_watcher();
  if (!is_right_library()) return start_unfit_library(pass_on);
  return reporting_to_world([&] {
    check(pass_on());
    immortal<Interposer>().start_world();
    return MPI_SUCCESS;
  });
}

int begin_session(const PassOn& pass_on) noexcept {
  tell_watcher();
  if (!is_right_library()) return start_unfit_library(pass_on);
  auto& sessions = immortal<Sessions>();
  const auto add = [&](int count) {
    const std::scoped_lock lock(sessions.mutex);
    sessions.open += count;
  };
  add(1);
  const int code = pass_on();
  if (code != MPI_SUCCESS) add(-1);
  return code;
}

// MPI ends with its last session, and its handles may then be given out again.
int end_session(const PassOn& pass_on) noexcept {
  if (!is_right_library()) return pass_on();
  return reporting_to_world([&] {
    auto& sessions = immortal<Sessions>();
    std::unique_lock lock(sessions.mutex);
    const bool ends_mpi = --sessions.open == 0 && !has_live_world();
    if (!ends_mpi) lock.unlock();  // The call may wait for other processes.
    const int code = ends_mpi ? immortal<Interposer>().end_mpi(pass_on) : pass_on();
    if (!ends_mpi) lock.lock();
    if (code != MPI_SUCCESS) ++sessions.open;
    return code;
  });
}

int free_communicator(const MPI_Comm* comm, const PassOn& pass_on) noexcept {
  if (comm == nullptr || !is_right_library()) return pass_on();
  return reporting_to_world([&] {
    Communicators::Freeing freeing(immortal<Interposer>().communicators(), *comm);
    const int code = pass_on();
    if (code != MPI_SUCCESS) freeing.note_failure();
    return code;
  });
}

}  // namespace sharp::mpi
