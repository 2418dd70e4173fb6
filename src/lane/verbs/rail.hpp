#pragma once

#include <cstddef>
#include <cstdint>

#include "base/mapping.hpp"
#include "lane/costs.hpp"
#include "lane/message.hpp"
#include "lane/verbs/ports.hpp"

namespace sharp::verbs {

inline constexpr std::size_t kEagerLimit = kVerbsCosts.eager_limit;
inline constexpr std::size_t kSlotSize = sizeof(Header) + kEagerLimit;
inline constexpr std::uint32_t kSendDepth = 32;  // Requests that one queue pair may have out.

// Whole pages that a child process does not inherit. On kernels before 5.12, a parent that wrote to
// a pinned page after fork would get a copy of it, and leave the device the original. Throws Error.
Mapping allocate_device_pages(std::size_t size);

// One port, with what all the connections on it share. Its receive queue is shared too, so memory
// does not grow with the number of peers. A sender that finds it empty is held back by the device.
class Rail : NonMovable {
 public:
  static constexpr std::uint32_t kReceiveSlots = 64;

  // Throws Error.
  Rail(Verbs& verbs, Port port, std::size_t max_connections);

  Verbs& verbs() const { return *verbs_; }
  const Port& port() const { return port_; }
  bool is_active() const;

  ibv_pd* pd() const { return pd_.get(); }
  ibv_cq* cq() const { return cq_.get(); }
  ibv_srq* srq() const { return srq_.get(); }

  // Throws Error.
  Owned<ibv_mr> register_memory(void* address, std::size_t size, int access) const;

  // A receive's wr_id is its slot's number, with this bit.
  static constexpr std::uint64_t kReceiveBit = std::uint64_t{1} << 63;
  MutableBytes slot(std::uint64_t wr_id) const {
    return bytes_in(slots_).subspan((wr_id & ~kReceiveBit) * kSlotSize, kSlotSize);
  }
  void mark_consumed(std::uint64_t wr_id) {
    unposted_ |= std::uint64_t{1} << (wr_id & ~kReceiveBit);
  }
  // Posts the consumed slots again. What the device refuses is left for the next call.
  void replenish();

 private:
  // Destroyed from the bottom up.
  Verbs* verbs_;
  Port port_;
  Owned<ibv_pd> pd_;
  Owned<ibv_cq> cq_;
  Mapping slots_;
  Owned<ibv_mr> slots_mr_;
  Owned<ibv_srq> srq_;
  std::uint64_t unposted_ = UINT64_MAX;  // A bit for each slot.
};

}  // namespace sharp::verbs
