#include "lane/shm/doorway.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstddef>

#include "base/bytes.hpp"
#include "base/platform.hpp"
#include "base/socket_address.hpp"

namespace sharp::shm {
namespace {

SocketAddress doorway_at(std::uint64_t address) {
  return SocketAddress::abstract(fmt::format("sharp/{:016x}", address));
}

// A greeting with room for two descriptors, as sendmsg and recvmsg want it.
struct Packet : Pinned {
  Packet() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  Greeting greeting{};
  iovec data{&greeting, sizeof greeting};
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

}  // namespace

Doorway::Doorway(std::uint64_t address) : address_(address), listener_(open_socket()) {
  const SocketAddress name = doorway_at(address);
  if (::bind(listener_.get(), name.get(), name.size()) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0) {
    throw system_error("cannot listen for shared memory", errno);
  }
}

bool Doorway::send(std::uint64_t to, const Greeting& greeting, const Descriptor& segment,
                   const Descriptor& heap) {
  const Descriptor socket = open_socket();
  const SocketAddress name = doorway_at(to);
  if (::connect(socket.get(), name.get(), name.size()) != 0) {
    if (errno == EAGAIN || errno == EINTR) return false;
    throw system_error("cannot reach a process that should be on this host", errno);
  }
  if (!is_same_user(socket)) {
    throw Error(Status::unreachable, "memory is not shared with another user");
  }

  Packet packet;
  packet.greeting = greeting;
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const std::size_t size = (heap ? 2 : 1) * sizeof(int);
  rights->cmsg_len = CMSG_LEN(size);
  packet.header.msg_controllen = CMSG_SPACE(size);
  copy_bytes(CMSG_DATA(rights), bytes_of(std::array{segment.get(), heap.get()}).first(size));
  if (::sendmsg(socket.get(), &packet.header, MSG_NOSIGNAL) >= 0) return true;
  // A user may have only `ulimit -n` descriptors in flight, which a large host exceeds at its first
  // join.
  if (errno == ETOOMANYREFS || errno == EAGAIN || errno == EINTR) return false;
  throw system_error("cannot pass shared memory", errno);
}

// Taking the name leaves nothing in a doorway that has it, as a connection would.
bool Doorway::is_vacant(std::uint64_t address) {
  const Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const SocketAddress name = doorway_at(address);
  return socket && ::bind(socket.get(), name.get(), name.size()) == 0;
}

// False if nobody is waiting.
bool Doorway::accept() {
  Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket && errno == EAGAIN) return false;
  if (!socket && errno != EINTR && errno != ECONNABORTED) {
    throw system_error("cannot accept shared memory", errno);
  }
  if (socket && is_same_user(socket)) connections_.push_back(std::move(socket));
  return true;
}

std::optional<Doorway::Visit> Doorway::receive() {
  for (std::size_t i = 0;;) {
    if (i == connections_.size()) {
      if (!accept()) return std::nullopt;
      continue;
    }

    Packet packet;
    const ssize_t size = ::recvmsg(connections_[i].get(), &packet.header, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN) {
      ++i;
      continue;
    }
    connections_.erase(connections_.begin() + static_cast<std::ptrdiff_t>(i));
    if (size <= 0) continue;  // The sender gave up, and will come again.

    const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
      throw system_error("cannot accept shared memory", EMFILE);  // The kernel has dropped it.
    }
    Descriptor segment(load<int>(CMSG_DATA(rights)));
    const bool has_heap = rights->cmsg_len >= CMSG_LEN(2 * sizeof(int));
    Descriptor heap(has_heap ? load<int>(CMSG_DATA(rights) + sizeof(int)) : -1);
    if (size == sizeof(Greeting)) {
      return Visit{packet.greeting, std::move(segment), std::move(heap)};
    }
  }
}

}  // namespace sharp::shm
