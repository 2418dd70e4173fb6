#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "client/wait.hpp"

namespace sharp::client {

using Blob = std::vector<std::byte>;

inline constexpr const char* kAnotherProgram = "the program at the rendezvous is another one";

// A TCP socket that carries whole messages. Failures throw std::runtime_error.
class Socket {
 public:
  // `address` is HOST:PORT, with an IPv6 host in brackets.
  static Socket listen(const std::string& address);
  // Tries until the time runs out, since the listener may start later.
  static Socket connect(const std::string& address, Seconds timeout);

  Socket() = default;

  explicit operator bool() const { return static_cast<bool>(fd_); }
  // The numeric host and port of this end.
  std::pair<std::string, std::string> local_name() const;

  // Whether there is something to accept or receive by the deadline. Calls `idle` meanwhile.
  bool wait(Deadline& deadline, const std::function<void()>& idle) const;
  Socket accept() const;
  void send(Bytes message) const;
  Blob receive() const;

 private:
  explicit Socket(int fd);
  void receive_exactly(void* into, std::size_t size) const;

  Descriptor fd_;
};

}  // namespace sharp::client
