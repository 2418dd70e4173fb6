#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/digest.hpp"
#include "mpi/group.hpp"

namespace sharp::mpi {

// Where a communicator's members are in a group that has joined.
struct Members {
  GroupHold joined;
  std::vector<std::size_t> ranks{};  // Empty for all of that group's, in the same order.
};

// How a communicator descends from one that has joined, which is all that a member needs to make
// its subgroup alone. The calls that make communicators are collective over the parent, and so come
// in one order on all its members. Counting them gives each child a key that is the same on all,
// and that no other communicator with those members ever has.
struct Lineage {
  bool is_known() const { return key != 0; }
  std::uint64_t key_for(std::uint64_t child) const {
    return Digest().add(key).add(child).value() | 1;
  }
  std::uint64_t next_key() { return key_for(++children); }

  std::uint64_t key = 0;
  std::uint64_t children = 0;
  bool is_in_world = false;    // The communicator that has joined is MPI_COMM_WORLD.
  bool is_from_birth = false;  // The key was known before the program had the handle.
  // Within MPI_COMM_WORLD it is looked up at the first collective, so null until then.
  std::shared_ptr<const Members> members{};
  // MPI_Comm_create_group is collective only over the new members, so its calls are counted apart,
  // by a digest of the tag and the members.
  std::unique_ptr<std::unordered_map<std::uint64_t, std::uint64_t>> children_by_subset{};
};

}  // namespace sharp::mpi
