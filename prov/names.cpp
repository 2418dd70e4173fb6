#include "prov/names.hpp"

#include <netinet/in.h>
#include <rdma/fi_cm.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/address_format.hpp"
#include "base/digest.hpp"
#include "prov/errors.hpp"

namespace sharp::prov {
namespace {

// Leaves out what differs between copies of one name: padding, an IPv6 scope (the number of a
// local interface), the scheme that the shm provider drops from its strings, the VNI that cxi drops
// after its NIC and PID, and the local context that opx writes after the planes of an address.
std::uint64_t digest_of(Bytes name, std::uint32_t format) {
  if (format == FI_ADDR_STR) {
    std::string_view text(reinterpret_cast<const char*>(name.data()), name.size());
    text = text.substr(0, text.find('\0'));
    if (const std::size_t scheme = text.find("://"); scheme != std::string_view::npos) {
      text.remove_prefix(scheme + 3);
    }
    return Digest().add(text).value();
  }
  if (const std::optional<SocketAddress> socket = socket_of(name, format)) {
    // As they are in memory, which is what earlier releases digest.
    if (socket->family() == AF_INET) {
      const auto ipv4 = load<sockaddr_in>(socket->get());
      return Digest().add(ipv4.sin_addr.s_addr).add(ipv4.sin_port).value();
    }
    return Digest().add(bytes_of(socket->host())).add(htons(socket->port())).value();
  }
  constexpr std::size_t kCxiNicAndPid = 4;
  constexpr std::size_t kOpxPlane = 16;
  if (format == FI_ADDR_CXI) name = name.first(std::min(name.size(), kCxiNicAndPid));
  if (format == FI_ADDR_OPX) name = name.first(std::min(name.size(), kOpxPlane));
  return Digest().add(name).value();
}

template <class Read, class... Args>
std::vector<std::byte> read_name(const char* call, Read read, Args... args) {
  std::vector<std::byte> name(512);
  std::size_t size = name.size();
  check_inner(read(args..., name.data(), &size), call);
  name.resize(std::min(size, name.size()));
  return name;
}

std::vector<std::byte> raw_name(fid_ep& endpoint) {
  return read_name("fi_getname", fi_getname, &endpoint.fid);
}

std::vector<std::byte> raw_name(fid_av& av, fi_addr_t address) {
  return read_name("fi_av_lookup", fi_av_lookup, &av, address);
}

}  // namespace

std::uint64_t own_name(fid_ep& endpoint, std::uint32_t addr_format) {
  return digest_of(raw_name(endpoint), addr_format);
}

std::uint64_t name_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format) {
  return digest_of(raw_name(av, address), addr_format);
}

std::optional<SocketAddress> own_socket(fid_ep& endpoint, std::uint32_t addr_format) {
  return socket_of(raw_name(endpoint), addr_format);
}

std::optional<SocketAddress> socket_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format) {
  return socket_of(raw_name(av, address), addr_format);
}

std::string printed_name(fid_ep& endpoint, fid_av& av) {
  return print_name(av, raw_name(endpoint));
}

std::string printed_name(fid_av& av, fi_addr_t address) {
  return print_name(av, raw_name(av, address));
}

}  // namespace sharp::prov
