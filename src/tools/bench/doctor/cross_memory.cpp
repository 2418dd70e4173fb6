#include "tools/bench/doctor/cross_memory.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <string>
#include <system_error>

namespace sharp::bench::doctor {
namespace {

constexpr const char* kTopic = "cross-memory attach";

// A child that exits with what `body` returns, or is killed when this goes.
class Child {
 public:
  explicit Child(auto body) : parent_(::getpid()), pid_(::fork()) {
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::_exit(::getppid() == parent_ ? body() : ESRCH);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  // The status, as waitpid gives it.
  int wait() {
    int status = 0;
    const pid_t ended = ::waitpid(pid_, &status, 0);
    pid_ = 0;
    if (ended < 0) throw std::system_error(errno, std::generic_category(), "waitpid");
    return status;
  }

 private:
  pid_t parent_;
  pid_t pid_;
};

// Both children have inherited `word`, at the same address. Returns 0 or an errno value.
int read_from(pid_t sibling, std::uint64_t& word) {
  std::uint64_t copy = ~word;
  const iovec to{&copy, sizeof copy};
  const iovec from{&word, sizeof word};
  if (::process_vm_readv(sibling, &to, 1, &from, 1, 0) < 0) return errno;
  return copy == word ? 0 : EIO;
}

std::string explain_refusal(int status) {
  if (WIFSIGNALED(status)) {
    return WTERMSIG(status) == SIGSYS
               ? "a seccomp filter kills a caller of process_vm_readv"
               : fmt::format("the trial was killed by signal {}", WTERMSIG(status));
  }
  const int error = WEXITSTATUS(status);
  std::string text = "process_vm_readv: " + std::generic_category().message(error);
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  if (error == EPERM && scope > 0) text += fmt::format("; kernel.yama.ptrace_scope is {}", scope);
  if (::prctl(PR_GET_SECCOMP) > 0) text += "; a seccomp filter is in force";
  return text;
}

}  // namespace

Finding try_cross_memory_attach() try {
  auto word = static_cast<std::uint64_t>(::getpid());
  const Child target([] { return ::pause(); });
  const int status = Child([&] { return read_from(target.pid(), word); }).wait();
  if (status != 0) return {kTopic, "denied", explain_refusal(status)};
  return {kTopic, "allowed", "process_vm_readv works between siblings"};
} catch (const std::system_error& error) {
  return {kTopic, "unknown", error.what()};
}

}  // namespace sharp::bench::doctor
