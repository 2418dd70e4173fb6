// Where each call on an endpoint goes: to the collective endpoint, to the inner one, or nowhere.

#include "prov/endpoint_tables.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <bit>

#include "prov/endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

// Runs `body` on the Endpoint behind a handle, under its lock.
template <class Handle, class Body>
auto on_endpoint(Handle* handle, Body body) noexcept {
  return guarded([&] {
    auto& endpoint = object_of<Endpoint>(handle);
    const std::scoped_lock lock(endpoint.mutex());
    return body(endpoint);
  });
}

template <auto Call, class... Args>
ssize_t to_peer(fid_ep* handle, Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) {
    return (endpoint.collectives("a collective").*Call)(args...);
  });
}

// For calls whose first argument is the endpoint's `fid`.
template <auto Call, class... Args>
int to_inner(fid* handle, Args... args) noexcept {
  return on_endpoint(
      handle, [&](Endpoint& endpoint) { return Call(&endpoint.inner().get()->fid, args...); });
}

// Descriptors are this provider's own, so the inner provider gets none.
template <std::uint64_t Direction, auto Call, class Buffer, class Descriptor, class... Args>
ssize_t untagged(fid_ep* handle, Buffer buffer, std::size_t size, Descriptor /*desc*/,
                 Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) {
    return Call(endpoint.begin_transfer(Direction), buffer, size, nullptr, args...);
  });
}

template <std::uint64_t Direction, auto Call, class... Args>
ssize_t untagged_vector(fid_ep* handle, const iovec* iov, void** /*desc*/, Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) {
    return Call(endpoint.begin_transfer(Direction), iov, nullptr, args...);
  });
}

template <auto Call, class... Args>
ssize_t inject(fid_ep* handle, Args... args) noexcept {
  return on_endpoint(
      handle, [&](Endpoint& endpoint) { return Call(endpoint.begin_transfer(FI_SEND), args...); });
}

template <std::uint64_t Direction, auto Call>
ssize_t untagged_message(fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) {
    require_argument(message, "a transfer", "msg");
    fi_msg inner = *message;
    inner.desc = nullptr;
    return Call(endpoint.begin_transfer(Direction), &inner, flags);
  });
}

// Runs `call(inner endpoint, tag, ignore)` with a tag that neither has nor matches the reserved
// bit.
template <class Call>
ssize_t with_tag(fid_ep* handle, std::uint64_t direction, std::uint64_t tag, std::uint64_t ignore,
                 Call call) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) -> ssize_t {
    const std::uint64_t reserved = endpoint.reserved_tag_bits();
    if ((tag & ~ignore & reserved) != 0) {
      refuse(FI_EINVAL, "tag {:#x} has bit {}, which an endpoint with FI_COLLECTIVE reserves", tag,
             std::bit_width(tag & ~ignore) - 1);
    }
    return call(endpoint.begin_transfer(direction), tag & ~reserved, ignore & ~reserved);
  });
}

template <std::uint64_t Direction, auto Call>
ssize_t tagged_message(fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) noexcept {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & FI_PEER_TRANSFER) != 0) {
    return on_endpoint(handle, [&](Endpoint& endpoint) {
      return endpoint.inner().post_for_peer(*message, Direction);
    });
  }
  return with_tag(handle, Direction, message->tag, Direction == FI_RECV ? message->ignore : 0,
                  [&](fid_ep* ep, auto tag, auto ignore) {
                    const fi_msg_tagged inner{message->msg_iov, nullptr,      message->iov_count,
                                              message->addr,    tag,          ignore,
                                              message->context, message->data};
                    return Call(ep, &inner, flags);
                  });
}

constexpr fi_ops_collective collective_table() {
  auto t = sized_table<fi_ops_collective>();
  t.barrier = to_peer<&CollectiveEndpoint::barrier>;
  t.barrier2 = to_peer<&CollectiveEndpoint::barrier2>;
  t.allreduce = to_peer<&CollectiveEndpoint::allreduce>;
  t.broadcast = unsupported;
  t.alltoall = unsupported;
  t.allgather = unsupported;
  t.reduce_scatter = unsupported;
  t.reduce = unsupported;
  t.scatter = unsupported;
  t.gather = unsupported;
  t.msg = unsupported;
  return t;
}

constexpr fi_ops_ep general_table() {
  auto t = sized_table<fi_ops_ep>();
  t.cancel = [](fid* handle, void* context) {
    return on_endpoint(handle, [&](Endpoint& e) { return e.inner().cancel(context); });
  };
  t.getopt = to_inner<fi_getopt>;
  t.setopt = to_inner<fi_setopt>;
  t.tx_ctx = unsupported;
  t.rx_ctx = unsupported;
  t.rx_size_left = unsupported;
  t.tx_size_left = unsupported;
  return t;
}

constexpr fi_ops_cm connection_table() {
  auto t = sized_table<fi_ops_cm>();
  t.getname = to_inner<fi_getname>;
  t.join = Method<&Endpoint::join>::call;
  t.setname = unsupported;
  t.getpeer = unsupported;
  t.connect = unsupported;
  t.listen = unsupported;
  t.accept = unsupported;
  t.reject = unsupported;
  t.shutdown = unsupported;
  return t;
}

constexpr fi_ops_msg message_table() {
  auto t = sized_table<fi_ops_msg>();
  t.recv = untagged<FI_RECV, fi_recv>;
  t.send = untagged<FI_SEND, fi_send>;
  t.senddata = untagged<FI_SEND, fi_senddata>;
  t.recvv = untagged_vector<FI_RECV, fi_recvv>;
  t.sendv = untagged_vector<FI_SEND, fi_sendv>;
  t.recvmsg = untagged_message<FI_RECV, fi_recvmsg>;
  t.sendmsg = untagged_message<FI_SEND, fi_sendmsg>;
  t.inject = inject<fi_inject>;
  t.injectdata = inject<fi_injectdata>;
  return t;
}

constexpr fi_ops_tagged tagged_table() {
  using std::size_t;
  using std::uint64_t;
  auto t = sized_table<fi_ops_tagged>();
  t.recvmsg = tagged_message<FI_RECV, fi_trecvmsg>;
  t.sendmsg = tagged_message<FI_SEND, fi_tsendmsg>;
  t.recv = [](fid_ep* h, void* buf, size_t len, void*, fi_addr_t from, uint64_t tag,
              uint64_t ignore, void* context) {
    return with_tag(h, FI_RECV, tag, ignore, [&](fid_ep* ep, auto... match) {
      return fi_trecv(ep, buf, len, nullptr, from, match..., context);
    });
  };
  t.recvv = [](fid_ep* h, const iovec* iov, void**, size_t count, fi_addr_t from, uint64_t tag,
               uint64_t ignore, void* context) {
    return with_tag(h, FI_RECV, tag, ignore, [&](fid_ep* ep, auto... match) {
      return fi_trecvv(ep, iov, nullptr, count, from, match..., context);
    });
  };
  t.send = [](fid_ep* h, const void* buf, size_t len, void*, fi_addr_t to, uint64_t tag,
              void* context) {
    return with_tag(h, FI_SEND, tag, 0, [&](fid_ep* ep, auto...) {
      return fi_tsend(ep, buf, len, nullptr, to, tag, context);
    });
  };
  t.sendv = [](fid_ep* h, const iovec* iov, void**, size_t count, fi_addr_t to, uint64_t tag,
               void* context) {
    return with_tag(h, FI_SEND, tag, 0, [&](fid_ep* ep, auto...) {
      return fi_tsendv(ep, iov, nullptr, count, to, tag, context);
    });
  };
  t.senddata = [](fid_ep* h, const void* buf, size_t len, void*, uint64_t data, fi_addr_t to,
                  uint64_t tag, void* context) {
    return with_tag(h, FI_SEND, tag, 0, [&](fid_ep* ep, auto...) {
      return fi_tsenddata(ep, buf, len, nullptr, data, to, tag, context);
    });
  };
  t.inject = [](fid_ep* h, const void* buf, size_t len, fi_addr_t to, uint64_t tag) {
    return with_tag(h, FI_SEND, tag, 0,
                    [&](fid_ep* ep, auto...) { return fi_tinject(ep, buf, len, to, tag); });
  };
  t.injectdata = [](fid_ep* h, const void* buf, size_t len, uint64_t data, fi_addr_t to,
                    uint64_t tag) {
    return with_tag(h, FI_SEND, tag, 0, [&](fid_ep* ep, auto...) {
      return fi_tinjectdata(ep, buf, len, data, to, tag);
    });
  };
  return t;
}

constexpr fi_ops_rma rma_table() {
  return {sizeof(fi_ops_rma), unsupported, unsupported, unsupported, unsupported,
          unsupported,        unsupported, unsupported, unsupported, unsupported};
}

constexpr fi_ops_atomic atomic_table() {
  return {sizeof(fi_ops_atomic), unsupported, unsupported, unsupported, unsupported,
          unsupported,           unsupported, unsupported, unsupported, unsupported,
          unsupported,           unsupported, unsupported, unsupported};
}

template <auto Make>
auto* instance() {
  static constinit auto table = Make();
  return &table;
}

}  // namespace

void install_tables(fid_ep& endpoint) {
  endpoint.ops = instance<general_table>();
  endpoint.cm = instance<connection_table>();
  endpoint.msg = instance<message_table>();
  endpoint.tagged = instance<tagged_table>();
  endpoint.rma = instance<rma_table>();
  endpoint.atomic = instance<atomic_table>();
  endpoint.collective = instance<collective_table>();
}

}  // namespace sharp::prov
