#include "tools/run/watcher.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>

#include "base/descriptor.hpp"
#include "client/watcher_fifo.hpp"

namespace sharp::tools {
namespace {

[[noreturn]] void watch(const char* program, const std::string& fifo, int fifo_fd, int process) {
  // The launcher waits until the rank's pipes and sockets are closed, so this must not hold them.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    if (fd != STDERR_FILENO && fd != fifo_fd && fd != process && !entry.is_directory()) ::close(fd);
  }
  // A signal to the whole job must not kill this process, which has a FIFO to remove. It exits when
  // the program does.
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::array<pollfd, 2> events{{{fifo_fd, POLLIN, 0}, {process, POLLIN, 0}}};
  if (::poll(events.data(), events.size(), -1) > 0 && events[0].revents == 0) {
    fmt::print(
        stderr,
        "sharp: {} has ended, and MPI_Init never reached the interposer. If the program called "
        "it, then it links MPI or a PMPI tool statically, or LD_PRELOAD has been changed\n",
        program);
  }
  ::unlink(fifo.c_str());
  ::_exit(0);
}

}  // namespace

void start_watcher(const char* program) {
  std::error_code ignored;
  const std::string fifo = std::filesystem::absolute(
      std::filesystem::temp_directory_path(ignored) /
      fmt::format("sharp-run-{}-{:x}", ::getpid(), std::random_device()()));
  const Descriptor process(static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0)));
  if (!process || ::mkfifo(fifo.c_str(), S_IRUSR | S_IWUSR) != 0) return;
  const Descriptor fifo_fd(::open(fifo.c_str(), O_RDWR | O_CLOEXEC));

  const pid_t child = fifo_fd ? ::fork() : -1;
  if (child == 0) {
    try {
      if (::fork() == 0) watch(program, fifo, fifo_fd.get(), process.get());
    } catch (const std::exception&) {
      ::unlink(fifo.c_str());
    }
    ::_exit(0);
  }
  if (child < 0) {
    ::unlink(fifo.c_str());
    return;
  }
  ::waitpid(child, nullptr, 0);
  ::setenv(client::kWatcherVariable, fifo.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace sharp::tools
