#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstddef>
#include <deque>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "aggregation/dialer.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/deadline.hpp"
#include "support/scratch.hpp"

// For the tests of aggregation's sockets.
namespace sharp::aggregation::loopback {

using Payload = std::vector<std::byte>;
using test::contains;
using test::expect;
using test::poll_until;

inline constexpr std::string_view kKey = "a secret that is long enough";

inline Bytes text_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline Payload noise(std::size_t size, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Payload payload(size);
  for (std::byte& each : payload) each = static_cast<std::byte>(random());
  return payload;
}

inline std::string write_file(const test::Scratch& folder, const std::string& name,
                              std::string_view text, mode_t mode = 0600) {
  const std::string path = folder.path() + "/" + name;
  std::ofstream(path, std::ios::binary) << text;
  ::chmod(path.c_str(), mode);
  return path;
}

inline void wait_for(int socket, short events) {
  pollfd state{socket, events, 0};
  poll_until([&] { ::poll(&state, 1, 1000); }, [&] { return (state.revents & events) != 0; });
}

// A port of this test's own, which refuses connections unless it listens.
struct Port {
  explicit Port(bool listens = true)
      : socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    const SocketAddress any = resolve({"127.0.0.1", 0}).front();
    expect(::bind(socket.get(), any.get(), any.size()) == 0, "cannot bind");
    expect(!listens || ::listen(socket.get(), 16) == 0, "cannot listen");
    name = SocketAddress::near_end_of(socket.get()).value_or(any);
  }

  Address address() const { return {"127.0.0.1", name.port()}; }
  Descriptor try_accept() const {
    return Descriptor(::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }
  Descriptor accept() const {
    wait_for(socket.get(), POLLIN);
    return try_accept();
  }
  Descriptor connect() const {
    Descriptor made(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    expect(::connect(made.get(), name.get(), name.size()) == 0, "cannot connect");
    return made;
  }

  Descriptor socket;
  SocketAddress name;
};

// Keeps all that it is given.
struct Inbox : Connection::Receiver {
  virtual ~Inbox() = default;

  MutableBytes place(const Frame& frame) override { return payloads.emplace_back(frame.size); }
  void arrived(const Frame& frame) override {
    frames.push_back(frame);
    if (on_arrived) on_arrived(frame);
  }
  void sent(const Frame& frame) override {
    released.push_back(frame);
    if (on_sent) on_sent(frame);
  }

  std::vector<Frame> frames;
  std::deque<Payload> payloads;
  std::vector<Frame> released;
  std::function<void(const Frame&)> on_arrived;
  std::function<void(const Frame&)> on_sent;
};

// The text of the Error that it throws, or nothing.
template <class Action>
std::string failure_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace sharp::aggregation::loopback
