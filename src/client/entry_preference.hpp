#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <string>

#include "base/socket_address.hpp"

namespace sharp::client {

// What a program's bootstrap knows about the way to the other members. It only chooses among the
// entries that the provider lists, so it never costs a job its RDMA provider.
struct EntryPreference {
  // Moves the best entry to the head of `list`, and returns the local address that it has
  // preferred, if any. Throws std::runtime_error if `interfaces` leaves none.
  std::optional<IpAddress> apply(fi_info*& list) const;

  std::string member{};      // The name or address of a member's host, which may be this one.
  std::string interfaces{};  // In the syntax of FI_SHARP_IFACE.
  std::string variable{};    // Where those came from.
};

}  // namespace sharp::client
