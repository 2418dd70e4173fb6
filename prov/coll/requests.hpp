#pragma once

#include <rdma/fi_collective.h>
#include <sharp/ext.h>

#include <cstddef>
#include <cstdint>

#include "engine/exec/prepared_collective.hpp"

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
  const char* name() const { return name_of(collective); }
  static const char* name_of(Collective collective);
};

// Of the general call, which may have one buffer each way. Throws Refusal.
CollectiveCall call_of(const fi_msg_collective* message, const fi_ioc* results,
                       std::size_t result_count, std::uint64_t flags);
CollectiveCall call_of(const sharp_call& call);

// Checks all of a call but its buffers, for this rank of a group. Throws Refusal.
PreparedCollective check_call(const CollectiveCall& call, Rank rank, Rank size, Rank root);
// The same for any collective and operation, on the rank and the group that `plans` are for.
PreparedCollective check_collective(const sharp_collective& call, bool in_place,
                                    const PlanCache& plans, SharedPool<Parts>& pool);
// Throws Refusal if a buffer that this rank needs is null.
void require_buffers(const PreparedCollective& prepared, const void* input, const void* output);
// PreparedCollective::bind, after that check. Throws Refusal if it fails.
Request bind_buffers(const PreparedCollective& prepared, const void* input, void* output);

int query_collective(fid_domain* domain, fi_collective_op coll, fi_collective_attr* attr,
                     std::uint64_t flags);

}  // namespace sharp::prov
