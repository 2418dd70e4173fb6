#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace sharp::test {

using Variables = std::map<std::string, std::string>;

// Sets environment variables while it lives.
// NOLINTBEGIN(concurrency-mt-unsafe)
class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(const Variables& variables) {
    for (const auto& [name, value] : variables) {
      const char* old = std::getenv(name.c_str());
      saved_[name] = old != nullptr ? std::optional<std::string>(old) : std::nullopt;
      ::setenv(name.c_str(), value.c_str(), 1);
    }
  }
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment() {
    for (const auto& [name, value] : saved_) {
      if (value) {
        ::setenv(name.c_str(), value->c_str(), 1);
      } else {
        ::unsetenv(name.c_str());
      }
    }
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};
// NOLINTEND(concurrency-mt-unsafe)

inline std::vector<std::string> lines_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// The address space of the mappings whose files have this in their names.
inline std::size_t mapped_bytes(const std::string& name) {
  std::size_t bytes = 0;
  for (const std::string& line : lines_of("/proc/self/maps")) {
    if (line.find(name) == std::string::npos) continue;
    const std::string end = line.substr(line.find('-') + 1);
    bytes += std::stoul(end, nullptr, 16) - std::stoul(line, nullptr, 16);
  }
  return bytes;
}

// How many different segments a process has mapped.
inline std::size_t mapped_segments(const std::string& process = "self") {
  std::set<std::string> files;
  for (const std::string& line : lines_of("/proc/" + process + "/maps")) {
    std::istringstream fields(line);
    std::string inode;
    for (int field = 0; field < 5; ++field) fields >> inode;
    if (line.ends_with("/memfd:sharp (deleted)")) files.insert(inode);
  }
  return files.size();
}

// The lines that `action` writes to standard error.
template <class Action>
std::vector<std::string> log_of(Action action) {
  struct Redirection {
    Redirection() { ::dup2(file, STDERR_FILENO); }
    Redirection(const Redirection&) = delete;
    Redirection& operator=(const Redirection&) = delete;
    ~Redirection() {
      ::dup2(saved, STDERR_FILENO);
      ::close(saved);
      ::close(file);
    }
    int saved = ::dup(STDERR_FILENO);
    int file = ::memfd_create("log", 0);
  };
  const Redirection redirection;
  action();
  return lines_of("/proc/self/fd/" + std::to_string(redirection.file));
}

inline std::size_t count_entries(const std::filesystem::path& folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

}  // namespace sharp::test
