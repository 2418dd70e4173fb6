#pragma once

#include <cstddef>

#include "base/mapping.hpp"
#include "lane/verbs/pool_size.hpp"
#include "lane/verbs/ports.hpp"

namespace sharp::verbs {

// Whole pages that a child process does not inherit. On kernels before 5.12, a parent that wrote to
// a pinned page after fork would get a copy of it, and leave the device the original. Throws Error.
Mapping allocate_device_pages(std::size_t size);

// One port, with what all the connections on it share.
class Rail : NonMovable {
 public:
  // Throws Error.
  Rail(Verbs& verbs, Port port, const Options& options);

  Verbs& verbs() const { return *verbs_; }
  const Port& port() const { return port_; }

  ibv_pd* pd() const { return pd_.get(); }
  ibv_cq* cq() const { return cq_.get(); }
  ibv_srq* srq() const { return receives_.srq(); }
  ReceiveQueue& receives() { return receives_; }
  std::size_t max_connections() const { return max_connections_; }

  // An access flag for memory whose contents are read only after a completion.
  int relaxed_ordering() const {
    return port_.path.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0;
  }
  // Throws Error.
  Owned<ibv_mr> register_memory(void* address, std::size_t size, int access) const;

 private:
  // Destroyed from the bottom up.
  Verbs* verbs_;
  Port port_;
  std::size_t max_connections_;
  Owned<ibv_pd> pd_;
  Owned<ibv_cq> cq_;
  ReceiveQueue receives_{*this};
};

}  // namespace sharp::verbs
