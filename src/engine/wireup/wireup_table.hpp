#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/proto/envelope.hpp"

namespace sharp {

// What a member sends first in a join. Its size and its first four fields are the same in every
// release, as is a Vote, so that members of two releases get far enough to refuse each other.
struct WireupHead {
  static constexpr std::uint32_t kWireVersion = 9;

  std::uint32_t wire_version = kWireVersion;
  GroupId group = kNoGroup;
  std::uint64_t host = 0;
  std::uint64_t clock = 0;  // The identity of its clock, if it writes a trace file.
  std::uint16_t tail_size = 0;
  std::array<std::byte, 70> fields{};
};
static_assert(sizeof(WireupHead) == 96);

// A member skips the fields that it does not know, so adding one needs no new wire version. Never
// change a field's size: add a tag instead.
enum class WireupTag : std::uint8_t {
  end,
  liveness,        // A LivenessAddress.
  settings,        // A SharedSettings.
  owner_has_rdma,  // A byte of 1, if the owner's own transport uses RDMA.
  aggregators,     // A digest of their list and the mode, if any are to be used.
  job_key,         // From rank 0, for those aggregators.
  single_copy,     // The binary logarithm of its threshold for that, unless it has none.
  binding,         // A Binding, if it is pinned.
  speeds = 64,     // Plus a LaneKind: a LinkSpeed, if any of it is known.
  lanes = 128,     // Plus a LaneKind: Lane::address(), unless that lane is off.
};

// The wire-up info of all members: for each, a head and any number of fields. A field is a byte for
// its tag, a byte for its size, and its value. The fields that do not fit the head are the member's
// tail, and cost the join one more pass if any member has one.
class WireupTable {
 public:
  WireupTable(Rank size, Rank rank, const WireupHead& own) : heads_(size), rank_(rank) {
    heads_.front() = own;
  }

  // Adds a field of this member's, of 255 bytes at most, before the heads are exchanged.
  void add(WireupTag tag, Bytes value);

  // For Exchange::allgather_step, which wants this rank's first. The tails need all the heads.
  MutableBytes heads() { return std::as_writable_bytes(std::span(heads_)); }
  MutableBytes tails();

  Rank size() const { return static_cast<Rank>(heads_.size()); }
  // Unless it is, no further pass may be made but the vote, since not all would take part.
  bool is_of_one_release() const;
  const WireupHead& operator[](Rank rank) const { return heads_[position(rank)]; }
  // Zeroed if the member is of another release, or has no such field of that size.
  template <class T>
  T field(Rank rank, WireupTag tag) const {
    const Bytes value = find(rank, tag);
    return value.size() == sizeof(T) ? load<T>(value.data()) : T{};
  }

 private:
  std::size_t position(Rank rank) const { return (rank + size() - rank_) % size(); }
  Bytes find(Rank rank, WireupTag tag) const;

  std::vector<WireupHead> heads_;
  std::vector<std::byte> tails_;  // This member's alone, and then all of them, padded to one size.
  Rank rank_;
  std::size_t head_used_ = 0;
  std::size_t tail_stride_ = 0;
};

}  // namespace sharp
