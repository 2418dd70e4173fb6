// The application's point-to-point calls, on their way to the inner provider. Each family of calls
// comes down to its most general one, and to its injects, which inner providers make faster.
// Descriptors are this provider's own, so the inner provider gets none.

#include "prov/transfer_tables.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <bit>
#include <span>

#include "prov/endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

using std::size_t;
using std::uint64_t;
using enum Direction;

// The flags of a call that takes none: the endpoint's defaults, and these.
struct Implied {
  uint64_t more = 0;
};

uint64_t resolve(uint64_t flags, const Side& /*side*/) {
  return flags;
}

uint64_t resolve(Implied flags, const Side& side) {
  return side.op_flags | flags.more;
}

iovec memory(const void* buffer, size_t size) {
  return {const_cast<void*>(buffer), size};  // NOLINT(*-const-cast)
}

size_t total(const iovec* iov, size_t count) {
  size_t bytes = 0;
  if (count > 0) require_argument(iov, "a transfer", "iov");
  for (const iovec& piece : std::span(iov, count)) bytes += piece.iov_len;
  return bytes;
}

size_t size_of(fi_datatype datatype) {
  const auto known = static_cast<size_t>(datatype);
  return known < kDataTypes ? kDataTypeInfo[known].size : 0;
}

size_t elements(const fi_ioc* iov, size_t count) {
  size_t sum = 0;
  if (count > 0) require_argument(iov, "an atomic", "iov");
  for (const fi_ioc& piece : std::span(iov, count)) sum += piece.count;
  return sum;
}

// Posts a copy of `message` with `call(inner endpoint, &copy, flags)`.
template <class Message, class Flags, class Call>
ssize_t pass(Endpoint& endpoint, const Transfer& transfer, Message message, Flags flags,
             Call call) {
  PointToPoint& transfers = endpoint.begin_transfer(transfer);
  message.desc = nullptr;
  uint64_t given = resolve(flags, transfers.side(transfer.direction));
  if (transfer.kind == Kind::tagged && std::is_same_v<Flags, Implied>) given &= ~FI_MULTI_RECV;
  return transfers.post(transfer, message.context, given, [&](void* context, uint64_t inner_flags) {
    message.context = context;
    return call(endpoint.inner().get(), &message, inner_flags);
  });
}

template <auto Call, class... Args>
ssize_t inject(Endpoint& endpoint, const Transfer& transfer, Args... args) {
  return endpoint.begin_transfer(transfer).inject(
      transfer, [&] { return Call(endpoint.inner().get(), args...); });
}

template <class Message>
const Message& required(const Message* message) {
  require_argument(message, "a transfer", "msg");
  return *message;
}

// OnEndpoint<f>::call is `f`, which takes an Endpoint&, as a table wants it.
template <auto Body>
struct OnEndpoint {
  template <class... Args>
  static ssize_t call(fid_ep* handle, Args... args) noexcept {
    return on_endpoint(handle,
                       [&](Endpoint& endpoint) -> ssize_t { return Body(endpoint, args...); });
  }
};

template <Direction Way>
ssize_t untagged(Endpoint& e, const fi_msg& m, auto flags) {
  return pass(e, {Kind::active_message, Way, m.addr, total(m.msg_iov, m.iov_count)}, m, flags,
              Way == send ? fi_sendmsg : fi_recvmsg);
}

template <Direction Way>
struct Untagged {
  static ssize_t message(Endpoint& e, const fi_msg* m, uint64_t flags) {
    return untagged<Way>(e, required(m), flags);
  }
  static ssize_t vector(Endpoint& e, const iovec* iov, void** /*desc*/, size_t count,
                        fi_addr_t peer, void* context) {
    return untagged<Way>(e, {iov, nullptr, count, peer, context, 0}, Implied{});
  }
  static ssize_t buffer(Endpoint& e, const void* buf, size_t len, void* /*desc*/, fi_addr_t peer,
                        void* context) {
    const iovec iov = memory(buf, len);
    return vector(e, &iov, nullptr, 1, peer, context);
  }
};

ssize_t send_data(Endpoint& e, const void* buf, size_t len, void* /*desc*/, uint64_t data,
                  fi_addr_t to, void* context) {
  const iovec iov = memory(buf, len);
  return untagged<send>(e, {&iov, nullptr, 1, to, context, data}, Implied{FI_REMOTE_CQ_DATA});
}

ssize_t inject_plain(Endpoint& e, const void* buf, size_t len, fi_addr_t to) {
  return inject<fi_inject>(e, {Kind::active_message, send, to, len}, buf, len, to);
}

ssize_t inject_data(Endpoint& e, const void* buf, size_t len, uint64_t data, fi_addr_t to) {
  return inject<fi_injectdata>(e, {Kind::active_message, send, to, len}, buf, len, data, to);
}

constexpr fi_ops_msg message_table() {
  auto t = sized_table<fi_ops_msg>();
  t.recv = OnEndpoint<Untagged<receive>::buffer>::call;
  t.recvv = OnEndpoint<Untagged<receive>::vector>::call;
  t.recvmsg = OnEndpoint<Untagged<receive>::message>::call;
  t.send = OnEndpoint<Untagged<send>::buffer>::call;
  t.sendv = OnEndpoint<Untagged<send>::vector>::call;
  t.sendmsg = OnEndpoint<Untagged<send>::message>::call;
  t.senddata = OnEndpoint<send_data>::call;
  t.inject = OnEndpoint<inject_plain>::call;
  t.injectdata = OnEndpoint<inject_data>::call;
  return t;
}

void check_tag(const Endpoint& endpoint, uint64_t tag) {
  if ((tag & endpoint.reserved_tag_bits()) != 0) {
    refuse(FI_EINVAL, "tag {:#x} has bit {}, which an endpoint with FI_COLLECTIVE reserves", tag,
           std::bit_width(tag) - 1);
  }
}

template <Direction Way>
ssize_t tagged(Endpoint& e, fi_msg_tagged m, auto flags) {
  if (Way == send) m.ignore = 0;
  check_tag(e, m.tag & ~m.ignore);
  m.tag &= ~e.reserved_tag_bits();
  m.ignore &= ~e.reserved_tag_bits();
  return pass(e, {Kind::tagged, Way, m.addr, total(m.msg_iov, m.iov_count), m.tag}, m, flags,
              Way == send ? fi_tsendmsg : fi_trecvmsg);
}

template <Direction Way>
ssize_t tagged_message(Endpoint& e, const fi_msg_tagged* message, uint64_t flags) {
  fi_msg_tagged m = required(message);
  if ((flags & FI_PEER_TRANSFER) != 0) return e.inner().post_for_peer(m, Way, flags);
  if ((flags & (FI_PEEK | FI_DISCARD)) != 0 && m.msg_iov == nullptr) m.iov_count = 0;
  return tagged<Way>(e, m, flags);
}

ssize_t receive_tagged_vector(Endpoint& e, const iovec* iov, void** /*desc*/, size_t count,
                              fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) {
  return tagged<receive>(e, {iov, nullptr, count, from, tag, ignore, context, 0}, Implied{});
}

ssize_t receive_tagged(Endpoint& e, void* buf, size_t len, void* /*desc*/, fi_addr_t from,
                       uint64_t tag, uint64_t ignore, void* context) {
  const iovec iov{buf, len};
  return receive_tagged_vector(e, &iov, nullptr, 1, from, tag, ignore, context);
}

ssize_t send_tagged_vector(Endpoint& e, const iovec* iov, void** /*desc*/, size_t count,
                           fi_addr_t to, uint64_t tag, void* context) {
  return tagged<send>(e, {iov, nullptr, count, to, tag, 0, context, 0}, Implied{});
}

ssize_t send_tagged(Endpoint& e, const void* buf, size_t len, void* /*desc*/, fi_addr_t to,
                    uint64_t tag, void* context) {
  const iovec iov = memory(buf, len);
  return send_tagged_vector(e, &iov, nullptr, 1, to, tag, context);
}

ssize_t send_tagged_data(Endpoint& e, const void* buf, size_t len, void* /*desc*/, uint64_t data,
                         fi_addr_t to, uint64_t tag, void* context) {
  const iovec iov = memory(buf, len);
  return tagged<send>(e, {&iov, nullptr, 1, to, tag, 0, context, data}, Implied{FI_REMOTE_CQ_DATA});
}

ssize_t inject_tagged(Endpoint& e, const void* buf, size_t len, fi_addr_t to, uint64_t tag) {
  check_tag(e, tag);
  return inject<fi_tinject>(e, {Kind::tagged, send, to, len, tag}, buf, len, to, tag);
}

ssize_t inject_tagged_data(Endpoint& e, const void* buf, size_t len, uint64_t data, fi_addr_t to,
                           uint64_t tag) {
  check_tag(e, tag);
  return inject<fi_tinjectdata>(e, {Kind::tagged, send, to, len, tag}, buf, len, data, to, tag);
}

constexpr fi_ops_tagged tagged_table() {
  auto t = sized_table<fi_ops_tagged>();
  t.recv = OnEndpoint<receive_tagged>::call;
  t.recvv = OnEndpoint<receive_tagged_vector>::call;
  t.recvmsg = OnEndpoint<tagged_message<receive>>::call;
  t.send = OnEndpoint<send_tagged>::call;
  t.sendv = OnEndpoint<send_tagged_vector>::call;
  t.sendmsg = OnEndpoint<tagged_message<send>>::call;
  t.senddata = OnEndpoint<send_tagged_data>::call;
  t.inject = OnEndpoint<inject_tagged>::call;
  t.injectdata = OnEndpoint<inject_tagged_data>::call;
  return t;
}

// A record has room for the first of the remote buffers.
template <class Message>
Transfer remote_access(Kind kind, const Message& m, size_t bytes) {
  if (m.rma_iov_count == 0) return {kind, send, m.addr, bytes};
  require_argument(m.rma_iov, "a transfer", "rma_iov");
  return {kind, send, m.addr, bytes, m.rma_iov->key, m.rma_iov->addr};
}

template <Kind Access>
struct Rma {
  static ssize_t post(Endpoint& e, const fi_msg_rma& m, auto flags) {
    return pass(e, remote_access(Access, m, total(m.msg_iov, m.iov_count)), m, flags,
                Access == Kind::put ? fi_writemsg : fi_readmsg);
  }
  static ssize_t message(Endpoint& e, const fi_msg_rma* m, uint64_t flags) {
    return post(e, required(m), flags);
  }
  static ssize_t vector(Endpoint& e, const iovec* iov, void** /*desc*/, size_t count,
                        fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
    const fi_rma_iov remote{address, total(iov, count), key};
    return post(e, {iov, nullptr, count, peer, &remote, 1, context, 0}, Implied{});
  }
  static ssize_t buffer(Endpoint& e, const void* buf, size_t len, void* /*desc*/, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) {
    const iovec iov = memory(buf, len);
    return vector(e, &iov, nullptr, 1, peer, address, key, context);
  }
};

ssize_t write_data(Endpoint& e, const void* buf, size_t len, void* /*desc*/, uint64_t data,
                   fi_addr_t to, uint64_t address, uint64_t key, void* context) {
  const iovec iov = memory(buf, len);
  const fi_rma_iov remote{address, len, key};
  return Rma<Kind::put>::post(e, {&iov, nullptr, 1, to, &remote, 1, context, data},
                              Implied{FI_REMOTE_CQ_DATA});
}

ssize_t inject_write(Endpoint& e, const void* buf, size_t len, fi_addr_t to, uint64_t address,
                     uint64_t key) {
  return inject<fi_inject_write>(e, {Kind::put, send, to, len, key, address}, buf, len, to, address,
                                 key);
}

ssize_t inject_write_data(Endpoint& e, const void* buf, size_t len, uint64_t data, fi_addr_t to,
                          uint64_t address, uint64_t key) {
  return inject<fi_inject_writedata>(e, {Kind::put, send, to, len, key, address}, buf, len, data,
                                     to, address, key);
}

constexpr fi_ops_rma rma_table() {
  auto t = sized_table<fi_ops_rma>();
  t.read = OnEndpoint<Rma<Kind::get>::buffer>::call;
  t.readv = OnEndpoint<Rma<Kind::get>::vector>::call;
  t.readmsg = OnEndpoint<Rma<Kind::get>::message>::call;
  t.write = OnEndpoint<Rma<Kind::put>::buffer>::call;
  t.writev = OnEndpoint<Rma<Kind::put>::vector>::call;
  t.writemsg = OnEndpoint<Rma<Kind::put>::message>::call;
  t.writedata = OnEndpoint<write_data>::call;
  t.inject = OnEndpoint<inject_write>::call;
  t.injectdata = OnEndpoint<inject_write_data>::call;
  return t;
}

// The buffers that a fetching or comparing atomic has beside its operands.
struct Extras {
  fi_ioc* result = nullptr;
  size_t result_count = 0;
  const fi_ioc* compare = nullptr;
  size_t compare_count = 0;
};

enum class Atomic : std::uint8_t { plain, fetch, compare };

// FI_ATOMIC_READ has no operands, so its length is that of the result.
template <Atomic Form>
size_t atomic_count(const fi_ioc* iov, size_t count, const Extras& extras) {
  return Form == Atomic::plain ? elements(iov, count)
                               : elements(extras.result, extras.result_count);
}

template <Atomic Form>
ssize_t atomic(Endpoint& e, const fi_msg_atomic& m, const Extras& x, auto flags) {
  const size_t bytes = atomic_count<Form>(m.msg_iov, m.iov_count, x) * size_of(m.datatype);
  return pass(e, remote_access(Kind::atomic, m, bytes), m, flags,
              [&](fid_ep* ep, const fi_msg_atomic* message, uint64_t inner_flags) {
                if (Form == Atomic::plain) return fi_atomicmsg(ep, message, inner_flags);
                if (Form == Atomic::fetch) {
                  return fi_fetch_atomicmsg(ep, message, x.result, nullptr, x.result_count,
                                            inner_flags);
                }
                return fi_compare_atomicmsg(ep, message, x.compare, nullptr, x.compare_count,
                                            x.result, nullptr, x.result_count, inner_flags);
              });
}

template <Atomic Form>
ssize_t atomic_vector(Endpoint& e, const fi_ioc* iov, size_t count, const Extras& extras,
                      fi_addr_t to, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op,
                      void* context) {
  const fi_rma_ioc remote{address, atomic_count<Form>(iov, count, extras), key};
  return atomic<Form>(e, {iov, nullptr, count, to, &remote, 1, datatype, op, context, 0}, extras,
                      Implied{});
}

fi_ioc operands(const void* buffer, size_t count) {
  return {const_cast<void*>(buffer), count};  // NOLINT(*-const-cast)
}

template <auto Call, class... Args>
int ask_inner(fid_ep* handle, Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& e) { return Call(e.inner().get(), args...); });
}

constexpr fi_ops_atomic atomic_table() {
  using enum Atomic;
  auto t = sized_table<fi_ops_atomic>();
  t.write = OnEndpoint<[](Endpoint& e, const void* buf, size_t count, void*, auto... rest) {
    const fi_ioc iov = operands(buf, count);
    return atomic_vector<plain>(e, &iov, 1, {}, rest...);
  }>::call;
  t.writev = OnEndpoint<[](Endpoint& e, const fi_ioc* iov, void**, size_t count, auto... rest) {
    return atomic_vector<plain>(e, iov, count, {}, rest...);
  }>::call;
  t.writemsg = OnEndpoint<[](Endpoint& e, const fi_msg_atomic* m, uint64_t flags) {
    return atomic<plain>(e, required(m), {}, flags);
  }>::call;
  t.inject = OnEndpoint<[](Endpoint& e, const void* buf, size_t count, fi_addr_t to,
                           uint64_t address, uint64_t key, fi_datatype datatype, fi_op op) {
    return inject<fi_inject_atomic>(
        e, {Kind::atomic, send, to, count * size_of(datatype), key, address}, buf, count, to,
        address, key, datatype, op);
  }>::call;

  t.readwrite = OnEndpoint<[](Endpoint& e, const void* buf, size_t count, void*, void* result,
                              void*, auto... rest) {
    const fi_ioc iov = operands(buf, count);
    fi_ioc out{result, count};
    return atomic_vector<fetch>(e, &iov, 1, {&out, 1}, rest...);
  }>::call;
  t.readwritev = OnEndpoint<[](Endpoint& e, const fi_ioc* iov, void**, size_t count, fi_ioc* result,
                               void**, size_t result_count, auto... rest) {
    return atomic_vector<fetch>(e, iov, count, {result, result_count}, rest...);
  }>::call;
  t.readwritemsg = OnEndpoint<[](Endpoint& e, const fi_msg_atomic* m, fi_ioc* result, void**,
                                 size_t result_count, uint64_t flags) {
    return atomic<fetch>(e, required(m), {result, result_count}, flags);
  }>::call;

  t.compwrite = OnEndpoint<[](Endpoint& e, const void* buf, size_t count, void*, const void* with,
                              void*, void* result, void*, auto... rest) {
    const fi_ioc iov = operands(buf, count);
    const fi_ioc against = operands(with, count);
    fi_ioc out{result, count};
    return atomic_vector<compare>(e, &iov, 1, {&out, 1, &against, 1}, rest...);
  }>::call;
  t.compwritev = OnEndpoint<[](Endpoint& e, const fi_ioc* iov, void**, size_t count,
                               const fi_ioc* with, void**, size_t with_count, fi_ioc* result,
                               void**, size_t result_count, auto... rest) {
    return atomic_vector<compare>(e, iov, count, {result, result_count, with, with_count}, rest...);
  }>::call;
  t.compwritemsg = OnEndpoint<[](Endpoint& e, const fi_msg_atomic* m, const fi_ioc* with, void**,
                                 size_t with_count, fi_ioc* result, void**, size_t result_count,
                                 uint64_t flags) {
    return atomic<compare>(e, required(m), {result, result_count, with, with_count}, flags);
  }>::call;

  t.writevalid = ask_inner<fi_atomicvalid>;
  t.readwritevalid = ask_inner<fi_fetch_atomicvalid>;
  t.compwritevalid = ask_inner<fi_compare_atomicvalid>;
  return t;
}

}  // namespace

void install_transfer_tables(fid_ep& endpoint) {
  endpoint.msg = table_instance<message_table>();
  endpoint.tagged = table_instance<tagged_table>();
  endpoint.rma = table_instance<rma_table>();
  endpoint.atomic = table_instance<atomic_table>();
}

}  // namespace sharp::prov
