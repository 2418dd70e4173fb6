#pragma once

#include <rdma/fi_collective.h>

#include "prov/coll/requests.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {

// libfabric's table of collectives, all of which come down to `Submit`. It must not throw.
template <ssize_t (*Submit)(fid_ep*, const CollectiveCall&) noexcept>
struct CollectiveTable {
  using Flags = std::uint64_t;

  static constexpr fi_ops_collective make() {
    auto t = sized_table<fi_ops_collective>();
    t.barrier = [](fid_ep* ep, fi_addr_t group, void* context) {
      return barrier(ep, group, 0, context);
    };
    t.barrier2 = barrier;
    t.broadcast = [](fid_ep* ep, void* buf, std::size_t count, void* /*desc*/, fi_addr_t group,
                     fi_addr_t root, fi_datatype type, Flags flags, void* context) {
      return Submit(
          ep, {Collective::broadcast, group, flags, context, buf, buf, count, type, FI_NOOP, root});
    };
    t.alltoall = moving<Collective::alltoall>;
    t.allgather = moving<Collective::allgather>;
    t.scatter = rooted<Collective::scatter>;
    t.gather = rooted<Collective::gather>;
    t.allreduce = reducing<Collective::allreduce>;
    t.reduce_scatter = reducing<Collective::reduce_scatter>;
    t.reduce = [](fid_ep* ep, const void* buf, std::size_t count, void* /*desc*/, void* result,
                  void* /*result_desc*/, fi_addr_t group, fi_addr_t root, fi_datatype type,
                  fi_op op, Flags flags, void* context) {
      return Submit(
          ep, {Collective::reduce, group, flags, context, buf, result, count, type, op, root});
    };
    t.msg = [](fid_ep* ep, const fi_msg_collective* message, fi_ioc* results, void** /*desc*/,
               std::size_t count, Flags flags) {
      return guarded([&] { return Submit(ep, call_of(message, results, count, flags)); });
    };
    return t;
  }

  static ssize_t barrier(fid_ep* ep, fi_addr_t group, Flags flags, void* context) {
    return Submit(ep, {Collective::barrier, group, flags, context});
  }

  template <Collective Which>
  static ssize_t moving(fid_ep* ep, const void* buf, std::size_t count, void* /*desc*/,
                        void* result, void* /*result_desc*/, fi_addr_t group, fi_datatype type,
                        Flags flags, void* context) {
    return Submit(ep, {Which, group, flags, context, buf, result, count, type});
  }

  template <Collective Which>
  static ssize_t rooted(fid_ep* ep, const void* buf, std::size_t count, void* /*desc*/,
                        void* result, void* /*result_desc*/, fi_addr_t group, fi_addr_t root,
                        fi_datatype type, Flags flags, void* context) {
    return Submit(ep, {Which, group, flags, context, buf, result, count, type, FI_NOOP, root});
  }

  template <Collective Which>
  static ssize_t reducing(fid_ep* ep, const void* buf, std::size_t count, void* /*desc*/,
                          void* result, void* /*result_desc*/, fi_addr_t group, fi_datatype type,
                          fi_op op, Flags flags, void* context) {
    return Submit(ep, {Which, group, flags, context, buf, result, count, type, op});
  }
};

}  // namespace sharp::prov
