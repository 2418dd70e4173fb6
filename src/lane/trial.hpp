#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "topo/shape.hpp"

namespace sharp {

// One member's part in trying a lane's network during a join. The members form a ring, and each
// sends data to the next. All then see all the reports, and infer from them what reaches what.
//
// The join carries the messages. Each kind has one size on all members, and stays valid as long as
// the trial. Only conclude() throws Error, so a member whose device fails still takes part.
class Trial : NonMovable {
 public:
  struct Member {
    Rank rank;
    std::uint64_t host;
    std::uint64_t lane_address;
    Bytes report;
  };

  virtual ~Trial() = default;

  // For the previous member.
  virtual Bytes describe() = 0;
  // For the next member, from its description.
  virtual Bytes offer(Bytes description) = 0;
  // For the previous member, from its offer. This end is then ready for its data.
  virtual Bytes answer(Bytes offer) = 0;
  // Sends data to the next member. It ends in a bounded time, whatever that member does.
  virtual void start(Bytes answer) = 0;
  virtual bool has_ended() = 0;
  // For all members.
  virtual Bytes report() = 0;
  // This member is `ring[own]`.
  virtual void conclude(std::span<const Member> ring, std::size_t own) = 0;
};

// The capability of a lane whose addresses do not tell whether it reaches a peer.
class Prover : NonMovable {
 public:
  virtual ~Prover() = default;

  // Whether trials have shown that the lane reaches a peer. Throws Error, which names it by `rank`,
  // if they have shown that it does not.
  virtual bool is_proven(std::uint64_t lane_address, Rank rank) = 0;
  virtual std::unique_ptr<Trial> begin_trial() = 0;
};

}  // namespace sharp
