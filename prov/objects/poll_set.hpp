#pragma once

#include <rdma/fi_eq.h>

#include <mutex>
#include <vector>

#include "prov/objects/domain.hpp"

namespace sharp::prov {

// Polls several CQs and counters at once. As fi_poll(3) says, they must leave it before they close.
class PollSet : public FabricObject<fid_poll>, NonMovable {
 public:
  explicit PollSet(Domain& domain);

  int add(::fid* member, std::uint64_t flags);
  int remove(::fid* member, std::uint64_t flags);
  int poll(void** contexts, int count);

 private:
  Use<Domain> domain_;
  std::mutex mutex_;
  std::vector<::fid*> members_;
};

}  // namespace sharp::prov
