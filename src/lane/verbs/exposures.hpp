#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lane/lane.hpp"
#include "lane/verbs/registry.hpp"
#include "lane/verbs/send_queue.hpp"

namespace sharp::verbs {

// The buffers that peers may write to.
class Exposures {
 public:
  Exposures(Registry& registry, LaneCounters& counters)
      : registry_(&registry), counters_(&counters) {}

  // Throws Error.
  Target add(const Link& from, MutableBytes buffer, Completion& completion);

  // Counts the bytes of an RDMA write that has arrived.
  void count(const Link& from, std::uint32_t id, std::size_t size);
  void decline(const Link& from, std::uint32_t id);
  // Returns whether there were any.
  bool cancel(const Completion& completion);

  bool expects(const Link& from) const;

 private:
  struct Exposure {
    std::uint32_t id;
    const Link* from;
    MutableBytes buffer;
    std::size_t missing;
    Lease memory;
    Completion* completion;
  };

  Exposure* find(const Link& from, std::uint32_t id);
  void finish(Exposure& exposure, Status status);

  Registry* registry_;
  LaneCounters* counters_;
  std::vector<Exposure> open_;
  std::uint32_t last_id_ = 0;
};

}  // namespace sharp::verbs
