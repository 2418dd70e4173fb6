#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <concepts>
#include <csignal>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace sharp::test {

// Catch2's assertions cannot report from another process, so a child uses this.
inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

// A process that runs `body`, and succeeds if that does not throw. It never outlives the test.
class Child {
 public:
  template <std::invocable Body>
  explicit Child(Body&& body) : pid_(::fork()) {
    expect(pid_ >= 0, "fork failed");
    if (pid_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::alarm(240);
    try {
      std::forward<Body>(body)();
    } catch (const std::exception& failure) {
      static_cast<void>(std::fprintf(stderr, "child: %s\n", failure.what()));
      ::_exit(1);
    }
    ::_exit(0);
  }

  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, -1)) {}
  Child& operator=(Child&&) = delete;
  ~Child() { kill(); }

  pid_t pid() const { return pid_; }

  bool succeeds() {
    int status = -1;
    ::waitpid(std::exchange(pid_, -1), &status, 0);
    return status == 0;
  }

  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    succeeds();
  }

 private:
  pid_t pid_;
};

}  // namespace sharp::test
