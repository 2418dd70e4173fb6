#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/collective.hpp"
#include "base/socket_address.hpp"
#include "lane/lane.hpp"

namespace sharp {

// A member, as the caller of a join knows it.
struct MemberAddress {
  std::uint64_t name;  // Digest of its fabric name: the same on every rank, unlike the address.
  std::uint64_t fabric_address;
};

// An endpoint's liveness socket. Its kernel answers there even while its process is stopped.
struct LivenessAddress {
  IpAddress host{};               // Without ports, a token that names a Unix socket.
  std::uint16_t port = 0;         // Accepts connections while the endpoint is open.
  std::uint16_t closed_port = 0;  // Refuses them, which shows that the host is there.

  // " (on 10.0.0.4)", or nothing.
  std::string describe() const {
    return port == 0 ? "" : fmt::format(" (on {})", SocketAddress::ip(host, port).host_text());
  }

  friend auto operator<=>(const LivenessAddress&, const LivenessAddress&) = default;
};

// An endpoint's own number for another.
using PeerId = std::uint32_t;

// The endpoints that have been members of this one's groups. Keeping this in one place keeps the
// groups small, and lets a join monitor the members that an earlier join has told it about.
class Directory {
 public:
  struct Entry {
    MemberAddress address;
    Link* setup;
    LivenessAddress liveness{};
    std::optional<Time> gone_since{};  // By FaultContext::polled_time.
    // Another process may have taken its name since its liveness address was learnt.
    bool may_be_replaced = false;
    std::optional<Rank> job_rank{};  // If the application has told it.
  };

  PeerId add(const MemberAddress& address, Link& setup) {
    if (const auto known = ids_.find(address.name); known != ids_.end()) {
      Entry& entry = entries_[known->second];
      entry.may_be_replaced |= entry.address.fabric_address != address.fabric_address;
      entry.address = address;
      return known->second;
    }
    entries_.push_back({address, &setup});
    return ids_[address.name] = static_cast<PeerId>(entries_.size() - 1);
  }

  Entry& operator[](PeerId peer) { return entries_[peer]; }

  // The application has removed this name from its AV, or has inserted it again.
  void note_replaced(std::uint64_t name) {
    if (const auto known = ids_.find(name); known != ids_.end()) {
      entries_[known->second].may_be_replaced = true;
    }
  }

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::uint64_t, PeerId> ids_;  // By name.
};

}  // namespace sharp
