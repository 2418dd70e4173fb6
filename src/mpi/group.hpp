#pragma once

#include <rdma/fi_cm.h>

#include <memory>

#include "mpi/call_cache.hpp"

namespace sharp::mpi {

// Keeps a group of the provider open. It may outlive the endpoint.
using GroupHold = std::shared_ptr<fid_mc>;

// A group of the provider, and the calls that have been prepared for it.
struct Group {
  fi_addr_t address() const { return fi_mc_addr(handle.get()); }
  // For a collective that may still be in flight when the program frees its communicator.
  GroupHold hold() const { return handle; }

  GroupHold handle{};
  CallCache cached{};
};

}  // namespace sharp::mpi
