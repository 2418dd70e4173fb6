#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "mpi/communicators.hpp"

// What the members of a communicator agree on around a join, using MPI's own operations.
namespace sharp::mpi {

// Barriers that come before the members' first exchange. They never end if a rank lacks the
// interposer, so they warn after a while. Both throw Reported.
//
// The first uses empty messages with the highest tag, which no collective of such a rank can match.
void barrier_in_init(const Communicator& world);
// The second is for a program that has only sessions. That program may have posted receives by now,
// so this one is a collective.
void barrier_at_first_collective(const Communicator& communicator);

// What the members tell each other before any of them opens its endpoint.
struct Survey {
  // Collective. Throws Reported.
  Survey(const Communicator& communicator, bool is_open, bool is_busy);

  bool may_use_inner_provider() const { return names_inner_provider || is_one_host; }

  bool is_any_open;
  bool is_any_busy;  // Another of its threads is opening the endpoint.
  bool names_inner_provider;
  bool is_one_host;
};

// What each member sends to the others before a join.
struct WireupInfo {
  client::Name endpoint_name() const { return {name.begin(), name.begin() + name_size}; }

  std::uint64_t settings = 0;  // A digest of the settings that must match.
  std::uint64_t collectives_of_tools = 0;
  std::uint64_t transport = 0;  // Transport::id(), or 0 on an inner provider.
  std::uint64_t key = 0;        // The join uses rank 0's.
  bool has_failed = false;
  bool is_strict = false;
  bool wants_report = false;
  DeviceMemory device_memory = DeviceMemory::none;
  std::uint32_t name_size = 0;
  std::array<std::byte, 104> name{};
};

struct Wireup {
  // Collective: gathers every member's info. If `own.has_failed`, `failure` gives the reason.
  Wireup(const Communicator& communicator, const WireupInfo& own, const std::string& failure);

  bool any(bool WireupInfo::* flag) const;

  std::vector<WireupInfo> members;  // By rank.
  std::string error;                // Why they cannot join, identical on all members; or empty.
};

// Collective. Returns the failure of the lowest rank that has one, or an empty string. It polls the
// endpoint meanwhile, since other members may need this one to finish their join.
std::string vote(const Communicator& communicator, const std::string& failure,
                 const Endpoint& endpoint);

}  // namespace sharp::mpi
