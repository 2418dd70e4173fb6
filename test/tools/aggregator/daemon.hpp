#pragma once

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"
#include "support/deadline.hpp"
#include "support/process_state.hpp"
#include "support/scratch.hpp"

namespace sharp::test {

inline constexpr const char* kDaemonSecret = "a secret for the tests";

template <class Done>
void wait_until(const Done& done) {
  poll_until([] { std::this_thread::sleep_for(std::chrono::microseconds(200)); }, done);
}

// One run of the real sharp-aggregator, with a secret file and no other setting. It never outlives
// the test.
class AggregatorProcess : NonMovable {
 public:
  struct Setup {
    std::vector<std::string> variables{};  // NAME=VALUE.
    bool has_secret = true;
    bool drops_root = false;
    std::optional<rlim_t> descriptors{};
  };

  AggregatorProcess(std::vector<std::string> arguments, Setup setup) {
    constexpr uid_t kNobody = 65534;
    const std::string secret = path_of("secret");
    std::ofstream(secret) << kDaemonSecret << '\n';
    ::chmod(secret.c_str(), 0600);
    const bool drops_root = setup.drops_root && ::geteuid() == 0;
    if (drops_root && (::chown(secret.c_str(), kNobody, kNobody) != 0 ||
                       ::chmod(scratch_.path().c_str(), 0755) != 0)) {
      throw std::runtime_error("cannot give the secret away");
    }
    if (setup.has_secret) setup.variables.push_back("FI_SHARP_SECRET_FILE=" + secret);
    arguments.insert(arguments.begin(), "sharp-aggregator");
    const std::vector<char*> argv = pointers_to(arguments);
    const std::vector<char*> envp = pointers_to(setup.variables);
    // Another user may not be able to reach the build's folder.
    const Descriptor program(::open(SHARP_AGGREGATOR_TOOL, O_RDONLY | O_CLOEXEC));
    const Descriptor out(::open(path_of("out").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    const Descriptor err(::open(path_of("log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));

    pid_ = ::fork();
    if (pid_ < 0) throw std::runtime_error("fork failed");
    if (pid_ > 0) return;
    ::dup2(out.get(), STDOUT_FILENO);
    ::dup2(err.get(), STDERR_FILENO);
    const rlimit descriptors{setup.descriptors.value_or(0), setup.descriptors.value_or(0)};
    if (setup.descriptors) ::setrlimit(RLIMIT_NOFILE, &descriptors);
    if (!drops_root ||
        (::setgroups(0, nullptr) == 0 && ::setgid(kNobody) == 0 && ::setuid(kNobody) == 0)) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::fexecve(program.get(), argv.data(), envp.data());
    }
    ::_exit(127);
  }

  ~AggregatorProcess() {
    if (has_exited()) return;
    signal(SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  void signal(int number) const { ::kill(pid_, number); }
  std::string output() const { return text_of("out"); }
  std::string log() const { return text_of("log"); }

  bool has_exited() {
    int status = 0;
    if (!code_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
      code_ = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    }
    return code_.has_value();
  }

  int exit_code() {
    wait_until([&] { return has_exited(); });
    return *code_;
  }

  // The sum over its threads of a number in their /proc status, such as "voluntary_ctxt_switches".
  std::uint64_t total_of(const std::string& field) const {
    std::uint64_t total = 0;
    for (const auto& task : std::filesystem::directory_iterator(proc() + "/task")) {
      total += number_in(task.path() / "status", field);
    }
    return total;
  }
  std::uint64_t value_of(const std::string& field) const {
    return number_in(proc() + "/status", field);
  }
  std::string proc() const { return "/proc/" + std::to_string(pid_); }

 private:
  static std::vector<char*> pointers_to(std::vector<std::string>& words) {
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    return pointers;
  }

  static std::uint64_t number_in(const std::filesystem::path& file, const std::string& field) {
    for (const std::string& line : lines_of(file)) {
      if (line.starts_with(field + ':')) return std::stoull(line.substr(field.size() + 1));
    }
    throw std::runtime_error("there is no " + field);
  }

  std::string path_of(const char* name) const { return scratch_.path() + '/' + name; }
  std::string text_of(const char* name) const {
    std::ifstream file(path_of(name));
    return {std::istreambuf_iterator<char>(file), {}};
  }

  Scratch scratch_;
  pid_t pid_ = -1;
  std::optional<int> code_;
};

}  // namespace sharp::test
