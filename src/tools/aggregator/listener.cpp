#include "tools/aggregator/listener.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "aggregation/dialer.hpp"
#include "base/interface_choice.hpp"
#include "base/parse.hpp"
#include "base/socket_address.hpp"
#include "topo/link_speed.hpp"

namespace sharp::aggregator {
namespace {

// The kernel lowers it to net.core.somaxconn.
constexpr int kBacklog = 65535;

bool is_wildcard(const SocketAddress& address) {
  const std::string host = address.host_text();
  return host == "0.0.0.0" || host == "::";
}

// Of an interface it prefers the IPv4 address, and of a name any to its entry for loopback.
std::vector<SocketAddress> candidates_for(const aggregation::Address& address) {
  std::vector<Interface> named = find_interfaces();
  std::erase_if(named, [&](const Interface& each) { return to_lower(each.name) != address.host; });
  const auto best = std::ranges::min_element(named, {}, [](const Interface& each) {
    return std::pair(each.subnet.is_link_local(), !each.subnet.is_ipv4());
  });
  if (best != named.end()) {
    return {SocketAddress::ip(best->subnet.address, address.port,
                              best->subnet.is_link_local() ? best->index : 0)};
  }
  try {
    std::vector<SocketAddress> resolved = aggregation::resolve(address);
    const auto is_local = [](const SocketAddress& each) { return is_loopback(each.host_text()); };
    if (!std::ranges::all_of(resolved, is_local)) std::erase_if(resolved, is_local);
    return resolved;
  } catch (const Error& failure) {
    throw Error(failure.status(),
                "cannot listen on {}, which is not an interface with an address, and {}",
                address.host, failure.what());
  }
}

// Empty with errno set if it fails.
Descriptor bind_and_listen(const SocketAddress& address) {
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto enable = [&](int level, int option) {
    const int on = 1;
    return ::setsockopt(socket.get(), level, option, &on, sizeof on) == 0;
  };
  // An IPv6 wildcard would otherwise take IPv4 too, which was not asked for.
  if (socket && enable(SOL_SOCKET, SO_REUSEADDR) &&
      (address.family() != AF_INET6 || enable(IPPROTO_IPV6, IPV6_V6ONLY)) &&
      ::bind(socket.get(), address.get(), address.size()) == 0 &&
      ::listen(socket.get(), kBacklog) == 0) {
    return socket;
  }
  return {};
}

// With the interface of a link-local address.
aggregation::Address in_digits(const SocketAddress& address) {
  std::array<char, NI_MAXHOST> host{};
  ::getnameinfo(address.get(), address.size(), host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
  return {host.data(), address.port()};
}

std::uint32_t megabits_at(const SocketAddress& address) {
  if (!is_wildcard(address)) return speed_at(address.host()).host_megabits;
  const std::vector<Interface> ranked = rank_interfaces(find_interfaces());
  return ranked.empty() ? 0 : speed_of(ranked.front()).host_megabits;
}

}  // namespace

Listener listen_on(const aggregation::Address& address, Platform& platform) {
  int cause = 0;
  for (const SocketAddress& candidate : candidates_for(address)) {
    Descriptor socket = bind_and_listen(candidate);
    if (!socket) {
      cause = errno;
      // A name may have addresses that are not this host's. Any other failure is for the user.
      if (cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT) continue;
      break;
    }
    const SocketAddress own = SocketAddress::near_end_of(socket.get()).value();
    const aggregation::Address bound = in_digits(own);
    if (is_loopback(bound.host) && address.host == platform.host_name()) {
      platform.warn(
          fmt::format("{} resolves to {}, which no other host can reach: name an interface",
                      address.host, bound.host));
    }
    return {std::move(socket), bound,
            is_wildcard(own) ? aggregation::Address{platform.host_name(), bound.port} : bound,
            megabits_at(own)};
  }
  throw system_error("cannot listen on " + address.text(), cause);
}

void append_to_list(const std::string& path, const aggregation::Address& address) {
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) throw system_error("cannot open " + path, errno);
  // On NFS appending is atomic only under a lock. A file system without locks is written anyway.
  struct flock whole{};
  whole.l_type = F_WRLCK;
  ::fcntl(file.get(), F_SETLKW, &whole);

  // Closing another descriptor of the file would release the lock.
  std::string text(static_cast<std::size_t>(std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0)),
                   '\0');
  if (std::cmp_not_equal(::pread(file.get(), text.data(), text.size(), 0), text.size())) {
    throw system_error("cannot read " + path, errno);
  }
  // It has been restarted, and a job would refuse a list that has an address twice.
  std::erase(text, '\r');
  if (('\n' + text + '\n').find('\n' + address.text() + '\n') != std::string::npos) return;

  const std::string line =
      (text.empty() || text.ends_with('\n') ? "" : "\n") + address.text() + '\n';
  errno = ENOSPC;  // For a short write.
  if (std::cmp_not_equal(::write(file.get(), line.data(), line.size()), line.size())) {
    throw system_error("cannot write to " + path, errno);
  }
}

}  // namespace sharp::aggregator
