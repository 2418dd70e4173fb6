#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "mpi/communicators.hpp"

// What the members of a communicator settle among themselves, through MPI's own collectives.
namespace sharp::mpi {

// What a member tells the others.
struct Card {
  client::Name endpoint_name() const { return {name.begin(), name.begin() + name_size}; }

  std::uint64_t settings = 0;  // Their digest.
  std::uint64_t collectives_of_tools = 0;
  std::uint64_t key = 0;  // For the join, if this member is the first.
  bool has_failed = false;
  bool is_strict = false;
  bool wants_report = false;
  bool may_have_device_memory = false;
  std::uint32_t name_size = 0;
  std::array<std::byte, 104> name{};
};

struct Meeting {
  // `failure` is why this member has no endpoint, if its card says so.
  Meeting(const Communicator& communicator, const Card& own, const std::string& failure);

  bool any(bool Card::* flag) const;

  std::vector<Card> cards;  // By rank.
  std::string obstacle;     // Why they cannot form a group, in the same words on all; or empty.
};

// The failure of the first member that has one, or nothing. The endpoint is polled meanwhile, since
// the others may need it to finish what they are voting on.
std::string vote(const Communicator& communicator, const std::string& failure,
                 const Endpoint& endpoint);

// Whether some member is not of this MPI_COMM_WORLD, and so may not have the interposer. Either all
// members find one or none does. It takes no communication.
bool spans_jobs(const Communicator& communicator);

}  // namespace sharp::mpi
