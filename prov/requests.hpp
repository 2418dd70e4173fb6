#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <cstdint>

#include "engine/request.hpp"

// What a collective call may ask for.
namespace sharp::prov {

// Checks the arguments of fi_allreduce. Throws Refusal.
Request make_allreduce(const void* input, void* output, std::size_t count, fi_datatype datatype,
                       fi_op op);

void check_collective_flags(std::uint64_t flags, const char* call);

int query_collective(fid_domain* domain, fi_collective_op coll, fi_collective_attr* attr,
                     std::uint64_t flags);

}  // namespace sharp::prov
