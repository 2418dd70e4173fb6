#include "engine/fault/liveness_socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cerrno>
#include <chrono>

#include "base/digest.hpp"
#include "base/interface_choice.hpp"
#include "base/socket_options.hpp"

namespace sharp {
namespace {

constexpr Duration kBetweenAttempts = std::chrono::milliseconds(250);
// A new connection gets through a lossy network sooner than the kernel's ever rarer retries.
constexpr Duration kLongestAttempt = std::chrono::milliseconds(1500);
constexpr Duration kBetweenTicks = std::chrono::seconds(1);

Descriptor open_stream(int family) {
  return Descriptor(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Descriptor bound_to(const SocketAddress& address) {
  Descriptor socket = open_stream(address.family());
  if (!socket || ::bind(socket.get(), address.get(), address.size()) != 0) {
    throw system_error("cannot open a socket", errno);
  }
  return socket;
}

std::uint16_t port_of(const Descriptor& socket) {
  return SocketAddress::near_end_of(socket.get()).value_or(SocketAddress()).port();
}

// A token is its host's identity, and then a random number.
SocketAddress socket_named_by(const IpAddress& token) {
  return SocketAddress::abstract(
      fmt::format("sharp/alive/{:016x}", load<std::uint64_t>(&token[sizeof(std::uint64_t)])));
}

void keep_alive(const Descriptor& socket, Duration limit) {
  start_keepalive(socket.get());
  set_socket_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT,
                    static_cast<int>(limit / std::chrono::milliseconds(1)));
}

}  // namespace

LivenessSocket::LivenessSocket(Platform& platform, const std::optional<SocketAddress>& inner,
                               std::optional<Duration> cutoff)
    : platform_(&platform), cutoff_(cutoff), host_(Digest().add(platform.host_identity()).value()) {
  try {
    listen(inner);
  } catch (const Error& error) {
    address_ = {};
    platform.warn(fmt::format("other members will not notice if this one dies: {}", error.what()));
  }
}

void LivenessSocket::listen(const std::optional<SocketAddress>& inner) {
  Descriptor socket;
  if (inner && cutoff_) {
    scope_ = inner->scope();
    const SocketAddress any_port = SocketAddress::ip(inner->host(), 0, scope_);
    socket = bound_to(any_port);
    closed_port_ = bound_to(any_port);
    address_ = {inner->host(), port_of(socket), port_of(closed_port_)};
  } else {
    copy_bytes(address_.host.data(), bytes_of(std::array{host_, platform_->random()}));
    socket = bound_to(socket_named_by(address_.host));
  }
  if (::listen(socket.get(), SOMAXCONN) != 0) throw system_error("cannot listen", errno);
  listener_.emplace(std::move(socket));
}

LivenessSocket::Connection LivenessSocket::connect_to(const LivenessAddress& other,
                                                      std::uint16_t port) const {
  const bool is_local = port == 0;
  const SocketAddress to =
      is_local ? socket_named_by(other.host) : SocketAddress::ip(other.host, port, scope_);
  Connection made{open_stream(to.family())};
  if (!made.socket) return made;
  if (!is_local && cutoff_) keep_alive(made.socket, *cutoff_ / 2);

  if (::connect(made.socket.get(), to.get(), to.size()) == 0 || errno == EINPROGRESS) {
    made.reply = Reply::none_yet;
  } else if (errno == ECONNREFUSED) {
    made.reply = Reply::refused;
  } else if (errno == EHOSTUNREACH || errno == ENETUNREACH || errno == ENETDOWN) {
    made.reply = Reply::unanswered;
  }
  return made;
}

LivenessSocket::Reply LivenessSocket::Connection::poll() {
  if (reply != Reply::none_yet && reply != Reply::accepted) return reply;
  pollfd events{socket.get(), POLLIN | POLLOUT, 0};
  if (::poll(&events, 1, 0) <= 0) return reply;
  if (events.revents == POLLOUT) return reply = Reply::accepted;

  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error == ECONNREFUSED) return reply = Reply::refused;
  const bool has_hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
  return reply = has_hung_up ? Reply::hung_up : Reply::unanswered;
}

PeerState LivenessSocket::probe(const LivenessAddress& other, Time now) {
  const bool is_local = other.port == 0;
  const bool can_tell = is_local ? load<std::uint64_t>(other.host.data()) == host_
                                 : !is_rejected_ || other.host == address_.host;
  if (!can_tell || duplicates_.contains(other)) return PeerState::unknown;
  Probe& probe = probes_.try_emplace(other, Probe{now}).first->second;
  probe.wanted = now;
  follow(probe, now);
  if (!probe.is_gone && probe.connection.reply != Reply::accepted && now >= probe.next_attempt) {
    probe.is_to_closed_port = !is_local && cutoff_ && now - probe.heard >= *cutoff_ / 2;
    probe.connection = connect_to(other, probe.is_to_closed_port ? other.closed_port : other.port);
    if (probe.connection.reply == Reply::not_asked) probe.heard = now;  // The fault is this end's.
    probe.next_attempt =
        now + (probe.connection.reply == Reply::not_asked ? kBetweenAttempts : kLongestAttempt);
    follow(probe, now);
  }
  if (probe.is_gone) return PeerState::gone;

  judge_trial();
  const bool silence_counts = cutoff_ && !is_local && reaches_other_hosts_;
  return silence_counts && now - probe.heard >= *cutoff_ ? PeerState::cut_off : PeerState::unknown;
}

void LivenessSocket::follow(Probe& probe, Time now) const {
  const bool was_accepted = probe.connection.reply == Reply::accepted;
  const Reply reply = probe.connection.poll();
  if (reply == Reply::none_yet || reply == Reply::not_asked) return;

  if (reply != Reply::unanswered) {
    probe.heard = now;
  } else if (was_accepted && cutoff_) {
    probe.heard = now - *cutoff_ / 2;  // That is how long the keep-alives took to give up.
  }
  if (reply == Reply::accepted) return;
  probe.is_gone = reply == Reply::refused && !probe.is_to_closed_port;
  probe.connection = {};
  probe.next_attempt = now + kBetweenAttempts;
}

std::string LivenessSocket::describe_route(const LivenessAddress& other) const {
  if (other.port == 0 || address_.port == 0 || other.host == address_.host) return {};
  if (own_end_.empty()) own_end_ = describe_own_address(address_.host);
  return fmt::format(" (at {}, seen from {})", SocketAddress::ip(other.host, 0).host_text(),
                     own_end_);
}

bool LivenessSocket::is_port_free(std::uint16_t port) const {
  const SocketAddress address = SocketAddress::ip(address_.host, port, scope_);
  const Descriptor socket = open_stream(address.family());
  return socket && ::bind(socket.get(), address.get(), address.size()) == 0;
}

void LivenessSocket::add_peer(const LivenessAddress& other) {
  if (may_have_duplicates_ && other.port != 0 && other.host == address_.host &&
      (is_port_free(other.closed_port) || is_port_free(other.port))) {
    duplicates_.insert(other);
  }
  const bool is_settled = reaches_other_hosts_ || is_rejected_ || trial_.reply == Reply::none_yet;
  if (is_settled || other.port == 0 || other.host == address_.host) return;
  tried_ = other;
  trial_ = connect_to(other, other.port);
}

void LivenessSocket::confirm_alive(const LivenessAddress& other) {
  if (!has_warned_ && duplicates_.contains(other)) {
    has_warned_ = true;
    platform_->warn(fmt::format(
        "another host has this one's address, {}, so deaths there will not be noticed; set "
        "FI_SHARP_IFACE to an interface that reaches it",
        describe_own_address(address_.host)));
  }
  if (other != tried_ || is_rejected_ || trial_.poll() != Reply::refused) return;
  is_rejected_ = true;
  platform_->warn(fmt::format(
      "a firewall rejects TCP port {}{}, so deaths on other hosts will not be noticed{}",
      other.port, other.describe(), describe_route(other)));
}

void LivenessSocket::judge_trial() {
  if (!trial_.socket || trial_.poll() == Reply::none_yet) return;
  reaches_other_hosts_ = trial_.reply == Reply::accepted || trial_.reply == Reply::hung_up;
  if (trial_.reply == Reply::unanswered) {
    platform_->inform(
        fmt::format("a member{} does not answer on TCP, so a cut-off will not be noticed{}",
                    tried_.describe(), describe_route(tried_)));
  }
  trial_ = {.reply = trial_.reply == Reply::refused ? Reply::refused : Reply::not_asked};
}

void LivenessSocket::tick(Time now) {
  if (now < next_tick_) return;
  next_tick_ = now + kBetweenTicks;
  judge_trial();
  std::erase_if(probes_,
                [&](const auto& entry) { return now - entry.second.wanted > kLongestAttempt; });
  // Closing them keeps the backlog clear of probers that have stopped probing.
  for (int calls = 0; listener_ && calls < SOMAXCONN; ++calls) {
    if (!Descriptor(::accept4(listener_->get(), nullptr, nullptr, SOCK_CLOEXEC))) break;
  }
}

}  // namespace sharp
