#include "aggregation/dialer.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <cerrno>
#include <chrono>
#include <span>
#include <system_error>
#include <utility>

namespace sharp::aggregation {
namespace {

// How long an address may stay silent while its name has others. It allows for one lost packet.
constexpr int kAttemptMs = 2000;

void limit_silence(int socket, int milliseconds) {
  ::setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
}

class StatusReader final : public Connection::Receiver {
 public:
  MutableBytes place(const Frame& frame) override {
    if (frame.kind != Kind::report && frame.kind != Kind::end) {
      throw Error(Status::invalid, "sent a frame of kind {} in place of its report",
                  static_cast<int>(frame.kind));
    }
    text.resize(frame.size);
    return std::as_writable_bytes(std::span(text));
  }

  void arrived(const Frame& frame) override {
    if (frame.kind == Kind::end) throw Error(Status::unreachable, "refuses: {}", printable(text));
    is_complete = true;
    if (connection) connection->drain();
  }

  std::unique_ptr<TcpConnection> connection;
  std::string text;
  bool is_complete = false;
};

}  // namespace

std::vector<SocketAddress> resolve(const Address& address) try {
  return SocketAddress::resolve(address.host, address.port);
} catch (const std::runtime_error& error) {
  throw Error(Status::unreachable, "has a name that cannot be resolved: {}", error.what());
}

Dialer::Dialer(std::vector<SocketAddress> addresses, const Secret& secret, int epoll,
               std::uint32_t key)
    : addresses_(std::move(addresses)), epoll_(epoll), key_(key), handshake_(secret) {
  connect_to_next(EADDRNOTAVAIL);
}

void Dialer::connect_to_next(int last_error) {
  while (next_ < addresses_.size()) {
    const SocketAddress& to = addresses_[next_++];
    Descriptor socket(::socket(to.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int fd = socket.get();
    if (!socket) {
      last_error = errno;
      continue;
    }
    // A new descriptor is the lowest that is free. The last quarter is for the process's own work.
    if (const std::size_t limit = resource_limit(RLIMIT_NOFILE);
        std::cmp_greater_equal(fd, limit - limit / 4)) {
      throw Error(Status::exceeds_limit,
                  "cannot be used: the process has {} of its {} descriptors open (raise ulimit -n)",
                  fd, limit);
    }
    Receiver& self = *this;
    connection_ = std::make_unique<TcpConnection>(std::move(socket), self);
    if (next_ < addresses_.size()) limit_silence(fd, kAttemptMs);
    epoll_event event{kSocketEvents, {.u32 = key_}};
    if ((::connect(fd, to.get(), to.size()) == 0 || errno == EINPROGRESS) &&
        ::epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event) == 0) {
      return;
    }
    last_error = errno;
  }
  throw system_error("cannot be reached", last_error);
}

bool Dialer::finish_connecting() {
  const int socket = connection_->socket();
  pollfd state{socket, POLLOUT, 0};
  if (::poll(&state, 1, 0) <= 0) return false;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  // These two mean that it was accepted and closed since, perhaps after a reason was given.
  if (error != 0 && error != ECONNRESET && error != EPIPE) {
    connect_to_next(error);
    return false;
  }
  limit_silence(socket, 0);
  is_connected_ = true;
  handshake_.start(*connection_);
  return true;
}

std::unique_ptr<TcpConnection> Dialer::advance(Connection::Receiver& receiver) {
  if (!is_connected_ && !finish_connecting()) return nullptr;
  successor_ = &receiver;
  connection_->advance();
  return handshake_.is_done() ? std::move(connection_) : nullptr;
}

MutableBytes Dialer::place(const Frame& frame) {
  return handshake_.place(frame);
}

void Dialer::arrived(const Frame& frame) {
  handshake_.arrived(frame, *connection_);
  if (!handshake_.is_done()) return;
  connection_->set_receiver(*successor_);
  connection_->pause();
}

std::string ask_status(const Address& address, const Secret& secret, Duration timeout) {
  using Clock = std::chrono::steady_clock;
  const Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) throw system_error("cannot be reached", errno);
  Dialer dialer(resolve(address), secret, epoll.get(), 0);
  StatusReader reader;
  std::unique_ptr<TcpConnection>& connection = reader.connection;

  for (const Time deadline = Clock::now() + timeout; !reader.is_complete;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) {
      throw Error(Status::timed_out, "has not answered for {:g} s",
                  std::chrono::duration<double>(timeout).count());
    }
    if (!connection || !connection->needs_polling()) {
      epoll_event event{};
      ::epoll_wait(epoll.get(), &event, 1, static_cast<int>(left.count()));
    }
    if (connection) {
      connection->advance();
    } else {
      connection = dialer.advance(reader);
      if (connection) connection->send({.kind = Kind::status}, {});
    }
  }
  return std::move(reader.text);
}

}  // namespace sharp::aggregation
