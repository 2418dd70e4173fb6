#pragma once

#include <rdma/fi_collective.h>
#include <sharp/ext.h>

#include <cstddef>
#include <cstdint>

#include "engine/proto/request.hpp"

// What a collective call may ask for.
namespace sharp::prov {

// The arguments of any of the nine calls, as the application gave them.
struct CollectiveCall {
  Collective collective;
  fi_addr_t coll_addr;
  std::uint64_t flags;
  void* context;
  const void* input = nullptr;
  void* output = nullptr;
  std::size_t count = 0;
  fi_datatype datatype = FI_UINT8;
  fi_op op = FI_NOOP;
  fi_addr_t root = FI_ADDR_NOTAVAIL;

  // Such as "fi_allreduce".
  const char* name() const;
};

// Of the general call, which may have one buffer each way. Throws Refusal.
CollectiveCall call_of(const fi_msg_collective* message, const fi_ioc* results,
                       std::size_t result_count, std::uint64_t flags);
CollectiveCall call_of(const sharp_call& call);

// Checks a call by this rank of a group. Throws Refusal.
Request make_request(const CollectiveCall& call, Rank rank, Rank size, Rank root);

int query_collective(fid_domain* domain, fi_collective_op coll, fi_collective_attr* attr,
                     std::uint64_t flags);

}  // namespace sharp::prov
