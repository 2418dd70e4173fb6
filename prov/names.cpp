#include "prov/names.hpp"

#include <netinet/in.h>
#include <rdma/fi_cm.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/digest.hpp"
#include "prov/errors.hpp"

namespace sharp::prov {
namespace {

// Leaves out what differs between copies of one name: padding, an IPv6 scope (the number of a
// local interface), and the scheme that the shm provider drops from its strings.
std::uint64_t digest_of(Bytes name, std::uint32_t format) {
  if (format == FI_ADDR_STR) {
    std::string_view text(reinterpret_cast<const char*>(name.data()), name.size());
    text = text.substr(0, text.find('\0'));
    if (const std::size_t scheme = text.find("://"); scheme != std::string_view::npos) {
      text.remove_prefix(scheme + 3);
    }
    return Digest().add(text).value();
  }
  const bool is_socket =
      format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
  if (is_socket && name.size() >= sizeof(sockaddr_in) &&
      load<sa_family_t>(name.data()) == AF_INET) {
    const auto socket = load<sockaddr_in>(name.data());
    return Digest().add(socket.sin_addr.s_addr).add(socket.sin_port).value();
  }
  if (is_socket && name.size() >= sizeof(sockaddr_in6) &&
      load<sa_family_t>(name.data()) == AF_INET6) {
    const auto socket = load<sockaddr_in6>(name.data());
    return Digest().add(bytes_of(socket.sin6_addr)).add(socket.sin6_port).value();
  }
  return Digest().add(name).value();
}

template <class Read>
std::uint64_t read_name(const char* call, std::uint32_t format, Read read) {
  std::array<std::byte, 512> name{};
  std::size_t size = name.size();
  check_inner(read(name.data(), &size), call);
  return digest_of(Bytes(name).first(std::min(size, name.size())), format);
}

}  // namespace

std::uint64_t own_name(fid_ep& endpoint, std::uint32_t addr_format) {
  return read_name("fi_getname", addr_format, [&](void* name, std::size_t* size) {
    return fi_getname(&endpoint.fid, name, size);
  });
}

std::uint64_t name_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format) {
  return read_name("fi_av_lookup", addr_format, [&](void* name, std::size_t* size) {
    return fi_av_lookup(&av, address, name, size);
  });
}

std::string printed_name(fid_ep& endpoint, fid_av& av) {
  std::array<std::byte, 512> name{};
  std::size_t size = name.size();
  check_inner(fi_getname(&endpoint.fid, name.data(), &size), "fi_getname");
  std::array<char, 256> text{};
  size = text.size() - 1;
  fi_av_straddr(&av, name.data(), text.data(), &size);
  return text.data();
}

}  // namespace sharp::prov
