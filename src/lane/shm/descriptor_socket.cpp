#include "lane/shm/descriptor_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <optional>

#include "base/bytes.hpp"
#include "base/platform.hpp"
#include "base/socket_address.hpp"

namespace sharp::shm {
namespace {

SocketAddress socket_at(std::uint64_t address) {
  return SocketAddress::abstract(fmt::format("sharp/{:016x}", address));
}

// A handshake with room for two descriptors, in the form that sendmsg and recvmsg take.
struct Packet : NonMovable {
  Packet() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  Handshake handshake{};
  iovec data{&handshake, sizeof handshake};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(2 * sizeof(int))> control{};
  msghdr header{};
};

Descriptor open_socket() {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw system_error("cannot open a socket to pass shared memory", errno);
  return socket;
}

bool is_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

// The descriptors that came with a packet, if it is a valid handshake. Throws Error.
std::optional<DescriptorSocket::Received> unpack(const Packet& packet, std::size_t size) {
  const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  const bool has_rights = rights != nullptr && rights->cmsg_type == SCM_RIGHTS;
  const auto descriptor = [&](std::size_t index) {
    const bool has_come = has_rights && rights->cmsg_len >= CMSG_LEN((index + 1) * sizeof(int));
    return Descriptor(has_come ? load<int>(CMSG_DATA(rights) + index * sizeof(int)) : -1);
  };
  DescriptorSocket::Received received{packet.handshake, descriptor(0), descriptor(1)};
  if ((packet.header.msg_flags & MSG_CTRUNC) != 0 && !received.heap) {
    throw system_error("cannot accept shared memory", EMFILE);
  }
  if (size != sizeof(Handshake) || !received.segment) return std::nullopt;
  return received;
}

}  // namespace

DescriptorSocket::DescriptorSocket(std::uint64_t address)
    : address_(address), listener_(open_socket()) {
  const SocketAddress name = socket_at(address);
  if (::bind(listener_.get(), name.get(), name.size()) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0) {
    throw system_error("cannot listen for shared memory", errno);
  }
}

DescriptorSocket::Delivery DescriptorSocket::send(std::uint64_t to, const Handshake& handshake,
                                                  const Descriptor& segment,
                                                  const Descriptor& heap) {
  const Descriptor socket = open_socket();
  const SocketAddress name = socket_at(to);
  if (::connect(socket.get(), name.get(), name.size()) != 0) {
    if (errno == EAGAIN || errno == EINTR) return Delivery::again;
    if (errno == ECONNREFUSED) return Delivery::refused;
    throw system_error("cannot reach a process that should be on this host", errno);
  }
  if (!is_same_user(socket)) {
    throw Error(Status::unreachable, "memory is not shared with another user");
  }

  Packet packet;
  packet.handshake = handshake;
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const std::size_t size = (heap ? 2 : 1) * sizeof(int);
  rights->cmsg_len = CMSG_LEN(size);
  packet.header.msg_controllen = CMSG_SPACE(size);
  copy_bytes(CMSG_DATA(rights), bytes_of(std::array{segment.get(), heap.get()}).first(size));
  if (::sendmsg(socket.get(), &packet.header, MSG_NOSIGNAL) >= 0) return Delivery::made;
  // A user may have only `ulimit -n` descriptors in flight, which an alltoall on a large host
  // exceeds.
  if (errno == ETOOMANYREFS || errno == EAGAIN || errno == EINTR) return Delivery::again;
  if (errno == EPIPE || errno == ECONNRESET) return Delivery::refused;
  throw system_error("cannot pass shared memory", errno);
}

// It probes with bind, since connect would leave a pending connection at a socket that is alive.
bool DescriptorSocket::is_vacant(std::uint64_t address) {
  const Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const SocketAddress name = socket_at(address);
  return socket && ::bind(socket.get(), name.get(), name.size()) == 0;
}

// Returns false if no connection is pending.
bool DescriptorSocket::accept() {
  Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket && errno == EAGAIN) return false;
  // The connections already accepted will soon be closed, which frees descriptors for this one.
  if (!socket && errno == EMFILE && !connections_.empty()) return false;
  if (!socket && errno != EINTR && errno != ECONNABORTED) {
    throw system_error("cannot accept shared memory", errno);
  }
  if (socket && is_same_user(socket)) connections_.push_back(std::move(socket));
  return true;
}

bool DescriptorSocket::has_pending() const {
  pollfd listener{listener_.get(), POLLIN, 0};
  return !connections_.empty() || ::poll(&listener, 1, 0) > 0;
}

void DescriptorSocket::receive(const std::function<void(const Received&)>& take) {
  for (std::size_t i = 0; i < connections_.size() || accept();) {
    if (i == connections_.size()) continue;
    const auto connection = connections_.begin() + static_cast<std::ptrdiff_t>(i);
    // It is only peeked at, since the kernel drops the descriptors that a read has no room for.
    Packet packet;
    const ssize_t size = ::recvmsg(connection->get(), &packet.header, MSG_PEEK | MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
      ++i;
      continue;
    }
    try {
      // A connection without a packet is from a sender that has failed, and will retry.
      const auto received =
          size > 0 ? unpack(packet, static_cast<std::size_t>(size)) : std::nullopt;
      if (received) take(*received);
    } catch (const Error& error) {
      if (error.status() == Status::invalid) connections_.erase(connection);
      throw;
    }
    connections_.erase(connection);
  }
}

}  // namespace sharp::shm
