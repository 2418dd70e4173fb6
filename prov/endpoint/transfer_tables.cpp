// The tables for untagged and tagged messages.

#include <rdma/fi_tagged.h>

#include <bit>

#include "prov/endpoint/forwarding.hpp"

namespace sharp::prov::forwarding {
namespace {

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

}  // namespace

void install_message_tables(fid_ep& endpoint) {
  endpoint.msg = table_instance<message_table>();
  endpoint.tagged = table_instance<tagged_table>();
}

}  // namespace sharp::prov::forwarding
