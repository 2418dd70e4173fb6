#include "mpi/arrival.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdlib>
#include <string_view>
#include <tuple>

#include "base/launcher.hpp"
#include "base/parse.hpp"
#include "client/watcher_fifo.hpp"
#include "mpi/library.hpp"
#include "mpi/settings.hpp"

namespace sharp::mpi {
namespace {

struct Abi {
  const char* name;
  const char* mark;  // A symbol that each of its libraries has, and the other's lack.
};
constexpr Abi kOpenMpi{"openmpi", "ompi_mpi_comm_world"};
constexpr Abi kMpich{"mpich", "MPIR_Dup_fn"};
#ifdef OPEN_MPI
constexpr Abi kOurs = kOpenMpi;
constexpr Abi kOther = kMpich;
#else
constexpr Abi kOurs = kMpich;
constexpr Abi kOther = kOpenMpi;
#endif

// The standard fixes the name of such a library. It may be a layer over one that has a mark.
bool has_standard_abi() {
  Dl_info library{};
  return ::dladdr(find_function("PMPI_Comm_rank"), &library) != 0 &&
         std::string_view(library.dli_fname).find("libmpi_abi.") != std::string_view::npos;
}

bool has_abi(const Abi& abi) {
  return find_symbol(abi.mark) != nullptr && !has_standard_abi();
}

void explain_misfit() {
  const std::string why =
      fmt::format("libsharp-mpi-{}.so does not fit this program's MPI; {}", kOurs.name,
                  has_abi(kOther) ? fmt::format("preload libsharp-mpi-{}.so instead", kOther.name)
                                  : "sharp serves the ABIs of Open MPI 4 and 5, and of MPICH");
  const Launch launch = find_launch(read_environment(""));
  if (is_strict()) {
    say(why);  // On every rank, since the first to fail ends the job.
  } else if (launch.size == 0 || launch.rank == 0) {
    say("using MPI's own collectives, since " + why);
  }
}

}  // namespace

// The FIFO is opened for reading too, so that a watcher that has gone raises no SIGPIPE.
void tell_watcher() noexcept {
  const char* path = std::getenv(client::kWatcherVariable);  // NOLINT(*-mt-unsafe)
  if (path == nullptr) return;
  const Descriptor fifo(::open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (struct stat file{}; fifo && ::fstat(fifo.get(), &file) == 0 && S_ISFIFO(file.st_mode)) {
    std::ignore = ::write(fifo.get(), "", 1);
  }
}

bool check_library() noexcept {
  if (has_abi(kOurs)) return true;
  try {
    explain_misfit();
  } catch (const std::exception& error) {
    say(error.what());
  }
  return false;
}

bool is_strict() noexcept try { return Settings::read().strict; } catch (const std::exception&) {
  return false;
}

}  // namespace sharp::mpi
