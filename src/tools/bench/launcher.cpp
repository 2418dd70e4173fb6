#include "launcher.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <system_error>
#include <vector>

namespace sharp::bench {
namespace {

std::vector<std::size_t> allowed_cores() {
  cpu_set_t set;
  std::vector<std::size_t> cores;
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return cores;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void pin_to(std::size_t core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

}  // namespace

int launch(std::size_t ranks, bool bind, const std::function<int(std::size_t rank)>& rank_main) {
  const std::vector<std::size_t> cores = allowed_cores();
  const pid_t parent = ::getpid();
  std::map<pid_t, std::size_t> running;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const pid_t child = ::fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
    if (child == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      // As other launchers do, so that the provider knows the ranks for one job.
      ::setenv("PMI_RANK", std::to_string(rank).c_str(), 1);   // NOLINT(concurrency-mt-unsafe)
      ::setenv("PMI_SIZE", std::to_string(ranks).c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
      if (bind && ranks <= cores.size()) pin_to(cores[rank]);
      std::exit(::getppid() == parent ? rank_main(rank) : 1);  // NOLINT(concurrency-mt-unsafe)
    }
    running[child] = rank;
  }

  bool failed = false;
  while (!running.empty()) {
    int status = 0;
    const auto ended = running.extract(::wait(&status));
    if (ended.empty() || status == 0 || failed) continue;
    failed = true;
    if (WIFSIGNALED(status)) {
      fmt::print(stderr, "sharp-bench: rank {} was killed by signal {}\n", ended.mapped(),
                 WTERMSIG(status));
    }
    for (const auto& [child, rank] : running) ::kill(child, SIGKILL);
  }
  return failed ? 1 : 0;
}

}  // namespace sharp::bench
