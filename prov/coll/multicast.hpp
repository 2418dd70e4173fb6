#pragma once

#include <rdma/fi_cm.h>

#include <memory>
#include <span>
#include <vector>

#include "engine/group.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

class CollectiveEndpoint;

// A command for fi_control on the owner's EQ: drop the unread events of this fid, which is closing.
inline constexpr int kDiscardEventsOf = -0x5a50000;  // Negative ones are provider-specific.

// The application's handle on a group. It may be closed before or after its endpoint.
struct Multicast : FabricObject<fid_mc>, NonMovable {
  enum class State : std::uint8_t { joining, joined, failed };

  using Addresses = std::shared_ptr<const std::vector<fi_addr_t>>;

  Multicast(CollectiveEndpoint& of, std::shared_ptr<DomainLock> domain_lock, fi_addr_t address,
            Addresses members, void* context);
  int close();
  // Throws Refusal.
  Rank rank_of(fi_addr_t root, const char* call) const;

  CollectiveEndpoint* endpoint;  // Null once that has closed.
  std::shared_ptr<DomainLock> lock;
  Group* group = nullptr;  // Null until the join has started.
  State state = State::joining;
  bool has_events = true;                                    // A subgroup has none.
  Addresses shared_addresses;                                // With its duplicates.
  std::span<const fi_addr_t> addresses = *shared_addresses;  // By rank.
};

}  // namespace sharp::prov
