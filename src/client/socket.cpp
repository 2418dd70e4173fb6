#include "client/socket.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "base/parse.hpp"
#include "base/socket_address.hpp"
#include "base/socket_options.hpp"

namespace sharp::client {
namespace {

constexpr std::uint32_t kLongestMessage = 64 << 20;

[[noreturn]] void fail(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

SocketAddress resolve(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  std::uint16_t number = 0;
  if (colon == 0 || !parse_number<std::uint16_t>(port, 0, UINT16_MAX, number)) {
    throw std::runtime_error(
        fmt::format("the rendezvous \"{}\" is not of the form HOST:PORT", address));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  try {
    return SocketAddress::resolve(host, number).at(0);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot resolve {}: {}", host, error.what()));
  }
}

}  // namespace

Socket::Socket(int fd) : fd_(fd) {
  if (fd < 0) fail("cannot open a socket");
  set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  // Limits the time of a connect, and of a message that stops half-way.
  const timeval timeout{5, 0};
  ::setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  ::setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

Socket Socket::listen(const std::string& address) {
  const SocketAddress at = resolve(address);
  while (true) {
    Socket socket(::socket(at.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    const bool is_bound = ::bind(socket.fd_.get(), at.get(), at.size()) == 0;
    if (is_bound && ::listen(socket.fd_.get(), SOMAXCONN) == 0) return socket;
    // Two processes that have bound one port can both fail if they listen at the same instant, so
    // that failure is retried.
    if (!is_bound || errno != EADDRINUSE) fail("rank 0 cannot listen on " + address);
  }
}

Socket Socket::connect(const std::string& address, Seconds timeout) {
  const auto deadline = Clock::now() + timeout;
  const SocketAddress at = resolve(address);
  while (true) {
    Socket socket(::socket(at.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::connect(socket.fd_.get(), at.get(), at.size()) == 0) return socket;
    if (Clock::now() > deadline) fail("cannot reach rank 0 at " + address);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

std::pair<std::string, std::string> Socket::local_name() const {
  sockaddr_storage storage{};
  auto* name = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getsockname(fd_.get(), name, &size) != 0 ||
      ::getnameinfo(name, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot name a socket");
  }
  return {host.data(), port.data()};
}

bool Socket::wait(Deadline& deadline, const std::function<void()>& idle) const {
  pollfd event{fd_.get(), POLLIN, 0};
  return poll_until([&] { return ::poll(&event, 1, 1) > 0; }, idle, deadline);
}

Socket Socket::accept() const {
  return Socket(::accept4(fd_.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

void Socket::send(Bytes message) const {
  const auto size = static_cast<std::uint32_t>(message.size());
  if (::send(fd_.get(), &size, sizeof size, MSG_NOSIGNAL | (size > 0 ? MSG_MORE : 0)) !=
          sizeof size ||
      ::send(fd_.get(), message.data(), size, MSG_NOSIGNAL) != size) {
    fail("another rank has gone");
  }
}

Blob Socket::receive() const {
  std::uint32_t size = 0;
  receive_exactly(&size, sizeof size);
  if (size > kLongestMessage) throw std::runtime_error(kAnotherProgram);
  Blob message(size);
  receive_exactly(message.data(), size);
  return message;
}

void Socket::receive_exactly(void* into, std::size_t size) const {
  if (size > 0 && std::cmp_not_equal(::recv(fd_.get(), into, size, MSG_WAITALL), size)) {
    throw std::runtime_error("another rank has gone");
  }
}

}  // namespace sharp::client
