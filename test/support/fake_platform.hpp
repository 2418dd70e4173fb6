#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/platform.hpp"

namespace sharp::test {

// The real system, but for a clock, an environment and a log of its own, and some faults.
struct FakePlatform : Platform {
  void warn(std::string_view text) override { warnings.emplace_back(text); }
  void inform(std::string_view /*text*/) override {}
  Time now() override { return time; }
  bool has_steady_cycles() override { return false; }
  Environment environment(std::string_view /*prefix*/) override { return variables; }
  std::uint64_t preemptions() override { return preempted; }
  std::uint64_t random() override {
    return next_random != 0 ? std::exchange(next_random, 0) : Platform::random();
  }

  int commit_shared_memory(int fd, std::size_t offset, std::size_t size) override {
    if (out_of_shared_memory) return ENOSPC;
    committed += size;
    return Platform::commit_shared_memory(fd, offset, size);
  }

  int write_zeros(int fd, std::size_t offset, std::size_t size) override {
    return offset + size > disk_space ? ENOSPC : Platform::write_zeros(fd, offset, size);
  }

  std::vector<std::string> warnings;
  Time time;
  Environment variables;
  std::uint64_t preempted = 0;
  std::uint64_t next_random = 0;  // Others stay random, since they name sockets.
  bool out_of_shared_memory = false;
  std::size_t committed = 0;
  std::size_t disk_space = SIZE_MAX;
};

}  // namespace sharp::test
