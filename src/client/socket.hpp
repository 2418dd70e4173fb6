#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace sharp::client {

using Clock = std::chrono::steady_clock;
using Blob = std::vector<std::byte>;

// A TCP socket that carries whole messages. Failures throw std::runtime_error.
class Socket {
 public:
  // `address` is HOST:PORT, with an IPv6 host in brackets.
  static Socket listen(const std::string& address);
  // Tries until the deadline, since the listener may start later.
  static Socket connect(const std::string& address, Clock::time_point deadline);

  Socket() = default;
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket();

  explicit operator bool() const { return fd_ >= 0; }
  std::string local_host() const;
  std::string local_port() const;

  // Whether there is something to accept or receive by the deadline. Calls `idle` meanwhile.
  bool wait(Clock::time_point deadline, const std::function<void()>& idle) const;
  Socket accept() const;
  void send(const Blob& message) const;
  Blob receive() const;

 private:
  explicit Socket(int fd);
  std::pair<std::string, std::string> local_name() const;
  void receive_exactly(void* into, std::size_t size) const;

  int fd_ = -1;
};

}  // namespace sharp::client
