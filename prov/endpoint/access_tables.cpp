// The tables for RMA and atomics.

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <span>

#include "prov/endpoint/forwarding.hpp"

namespace sharp::prov::forwarding {
namespace {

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

void install_access_tables(fid_ep& endpoint) {
  endpoint.rma = table_instance<rma_table>();
  endpoint.atomic = table_instance<atomic_table>();
}

}  // namespace sharp::prov::forwarding
