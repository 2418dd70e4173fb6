#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/socket_address.hpp"

namespace sharp {

// `format` is an fi_info's addr_format.
inline bool is_ip_format(std::uint32_t format) {
  return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
}

// These are empty unless the name is an IP address and a port.
inline std::optional<SocketAddress> socket_of(Bytes name, std::uint32_t format) {
  return is_ip_format(format) ? SocketAddress::from_bytes(name) : std::nullopt;
}

inline std::optional<SocketAddress> source_of(const fi_info& entry) {
  return socket_of({static_cast<const std::byte*>(entry.src_addr), entry.src_addrlen},
                   entry.addr_format);
}

// As the provider prints it.
inline std::string print_name(fid_av& av, Bytes name) {
  std::array<char, 256> text{};
  std::size_t size = text.size() - 1;
  fi_av_straddr(&av, name.data(), text.data(), &size);
  return text.data();
}

}  // namespace sharp
