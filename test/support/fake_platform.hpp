#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/platform.hpp"

namespace sharp::test {

// The real system, but for a clock, an environment and a log of its own, and some faults.
struct FakePlatform : Platform {
  void warn(std::string_view text) override { warnings.emplace_back(text); }
  void inform(std::string_view text) override { notes.emplace_back(text); }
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

  bool has_seccomp_filter() override { return has_filter; }

  int read_process(pid_t process, std::span<const iovec> to, std::span<const iovec> from) override {
    ++process_calls;
    const int error = read_error != 0 ? read_error : Platform::read_process(process, to, from);
    if (error == 0) read_bytes += to.back().iov_len;
    return error;
  }

  int write_process(pid_t process, std::span<const std::byte> from, const iovec& to) override {
    ++process_calls;
    if (before_write) before_write();
    const int error = write_error != 0 ? write_error : Platform::write_process(process, from, to);
    if (error == 0) written_bytes += from.size();
    return error;
  }

  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  Time time;
  Environment variables;
  std::uint64_t preempted = 0;
  std::uint64_t next_random = 0;  // Others stay random, since they name sockets.
  bool out_of_shared_memory = false;
  std::size_t committed = 0;
  std::size_t disk_space = SIZE_MAX;
  // Of the copies between processes.
  bool has_filter = false;
  int read_error = 0;
  int write_error = 0;
  std::function<void()> before_write;
  std::size_t process_calls = 0;
  std::size_t read_bytes = 0;
  std::size_t written_bytes = 0;
};

}  // namespace sharp::test
