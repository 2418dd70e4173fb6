#include "mpi/lifetimes.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdlib>
#include <mutex>
#include <tuple>

#include "base/immortal.hpp"
#include "base/launcher.hpp"
#include "base/parse.hpp"
#include "client/watcher_fifo.hpp"
#include "mpi/interposer.hpp"
#include "mpi/local_channel.hpp"

namespace sharp::mpi {
namespace {

// Whether an MPI of the wrong ABI is an error.
bool is_strict() noexcept try { return Settings::read().strict; } catch (const std::exception&) {
  return false;
}

// The MPI standard fixes the file name of a library with the standard ABI. Such a library may wrap
// Open MPI or MPICH, so their symbols do not show which ABI the program uses.
std::string_view find_abi() {
  Dl_info library{};
  if (::dladdr(find_function("PMPI_Comm_rank"), &library) != 0 &&
      std::string_view(library.dli_fname).find("libmpi_abi.") != std::string_view::npos) {
    return "standard";
  }
  if (find_symbol("ompi_mpi_comm_world") != nullptr) return "openmpi";
  return find_symbol("MPIR_Dup_fn") != nullptr ? "mpich" : "";
}

void warn_of_wrong_abi(std::string_view abi) {
  const std::string why = fmt::format(
      "libsharp-mpi-{}.so does not fit this program's MPI; {}", SHARP_MPI_ABI,
      abi.empty() ? "sharp serves the ABIs of Open MPI 4 and 5, of MPICH, and of the MPI standard"
                  : fmt::format("preload libsharp-mpi-{}.so instead", abi));
  const Launch launch = find_launch(read_environment(""));
  if (is_strict()) {
    say(why);  // On every rank, since the first to fail ends the job.
  } else if (launch.size == 0 || launch.rank == 0) {
    say("using MPI's own collectives, since " + why);
  }
}

// Tells sharp-run's watcher, if there is one, that MPI is starting through the interposer. The
// FIFO is opened for reading too, so that a watcher that has gone raises no SIGPIPE.
void tell_watcher() noexcept {
  const char* path = std::getenv(client::kWatcherVariable);  // NOLINT(*-mt-unsafe)
  if (path == nullptr) return;
  const Descriptor fifo(::open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (struct stat file{}; fifo && ::fstat(fifo.get(), &file) == 0 && S_ISFIFO(file.st_mode)) {
    std::ignore = ::write(fifo.get(), "", 1);
  }
}

template <class Body>
int reporting_to_world(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    return report_current(library().world);
  }
}

int start_with_wrong_abi(const PassOn& pass_on) {
  return is_strict() ? MPI_ERR_OTHER : pass_on();
}

// Threads may begin and end sessions at once.
struct Sessions {
  std::recursive_mutex mutex;
  int open = 0;  // Includes those that are being opened.
};

}  // namespace

bool check_library() noexcept {
  const std::string_view abi = find_abi();
  if (abi == SHARP_MPI_ABI) return true;
  try {
    warn_of_wrong_abi(abi);
  } catch (const std::exception& error) {
    say(error.what());
  }
  return false;
}

int initialize(const PassOn& pass_on) noexcept {
  tell_watcher();
  if (!is_right_library()) return start_with_wrong_abi(pass_on);
  return reporting_to_world([&] {
    check(pass_on());
    immortal<Interposer>().start_world();
    return MPI_SUCCESS;
  });
}

int begin_session(const PassOn& pass_on) noexcept {
  tell_watcher();
  if (!is_right_library()) return start_with_wrong_abi(pass_on);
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
    const bool ends_mpi =
        --sessions.open == 0 && (!has_live_world() || immortal<Interposer>().runs_on_session());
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
    if (code != MPI_SUCCESS) freeing.mark_failed();
    return code;
  });
}

}  // namespace sharp::mpi
