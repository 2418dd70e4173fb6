#include "prov/offload/objects.hpp"

#include "prov/coll/requests.hpp"
#include "prov/entry.hpp"
#include "prov/offload/info.hpp"
#include "prov/offload/peer_endpoint.hpp"
#include "prov/offload/rxm.hpp"
#include "prov/offload/rxm_endpoint.hpp"
#include "prov/provider.hpp"

namespace sharp::prov::offload {
namespace {

// The owner's object, from the context of a call that opens a peer of it.
template <class Context, class Object>
Object& owners(std::uint64_t flags, void* context, Object* Context::* field, const char* call) {
  const auto* given = static_cast<const Context*>(context);
  if ((flags & FI_PEER) == 0 || given == nullptr || given->size < sizeof *given ||
      given->*field == nullptr) {
    refuse(
        FI_EINVAL,
        "{}: {} opens only as a peer, with the flag FI_PEER and the context that fi_peer(3) gives",
        call, kName);
  }
  return *(given->*field);
}

}  // namespace

int open_fabric(fi_fabric_attr* /*attr*/, fid_fabric** fabric, void* context) {
  require_argument(fabric, "fi_fabric", "fabric");
  *fabric = new PeerFabric();
  (*fabric)->fid = {FI_CLASS_FABRIC, context, fid_ops<PeerFabric>()};
  set_table((*fabric)->ops, [](fi_ops_fabric& t) {
    t.domain = [](fid_fabric* self, fi_info* info, fid_domain** domain, void* given) {
      return Method<&PeerFabric::open_domain>::call<int>(self, info, domain, std::uint64_t{0},
                                                         given);
    };
    t.domain2 = Method<&PeerFabric::open_domain>::call;
    t.eq_open = Method<&PeerFabric::open_eq>::call;
    t.passive_ep = unsupported;
    t.wait_open = unsupported;
    t.trywait = unsupported;
  });
  return 0;
}

int PeerFabric::open_domain(fi_info* /*info*/, fid_domain** domain, std::uint64_t flags,
                            void* context) {
  const fid_domain& owner = owners(flags, context, &fi_peer_domain_context::domain, "fi_domain2");
  require_argument(domain, "fi_domain2", "domain");
  *domain = new PeerDomain(*this, rxm::made(owner));
  return 0;
}

int PeerFabric::open_eq(fi_eq_attr* attr, fid_eq** eq, void* context) {
  require_argument(attr, "fi_eq_open", "attr");
  require_argument(eq, "fi_eq_open", "eq");
  fid_eq& owner = owners(attr->flags, context, &fi_peer_eq_context::eq, "fi_eq_open");
  *eq = rxm::made(owner) ? rxm::kNoObject : new PeerEq(*this, owner);
  return 0;
}

PeerDomain::PeerDomain(PeerFabric& of, bool owner_is_rxm)
    : Shared("domain", "endpoints, AVs and CQs"),
      fabric(of),
      settings(current_settings()),
      is_under_rxm(owner_is_rxm) {
  set_table(ops, [](fi_ops_domain& t) {
    t.av_open = Method<&PeerDomain::open_av>::call;
    t.cq_open = Method<&PeerDomain::open_cq>::call;
    t.endpoint = Method<&PeerDomain::open_endpoint>::call;
    t.query_collective = Method<&PeerDomain::query>::call;
    t.scalable_ep = unsupported;
    t.cntr_open = unsupported;
    t.poll_open = unsupported;
    t.stx_ctx = unsupported;
    t.srx_ctx = unsupported;
    t.query_atomic = unsupported;
  });
  static constinit fi_ops_mr registration{sizeof registration, unsupported, unsupported,
                                          unsupported};
  fid = {FI_CLASS_DOMAIN, nullptr, fid_ops<PeerDomain>()};
  mr = &registration;
}

int PeerDomain::query(fi_collective_op coll, fi_collective_attr* attr, std::uint64_t flags) const {
  if (!is_under_rxm) return query_collective(nullptr, coll, attr, flags);
  return rxm::will_offload(coll)
             ? query_collective(nullptr, coll, attr, flags & ~abi::kOffloadProvidersOnly)
             : -FI_ENOSYS;
}

int PeerDomain::open_av(fi_av_attr* attr, fid_av** av, void* context) {
  require_argument(attr, "fi_av_open", "attr");
  require_argument(av, "fi_av_open", "av");
  // The headers of some releases misspell the types of this and of the AV set below.
  auto& owner = reinterpret_cast<fid_peer_av&>(
      owners(attr->flags, context, &fi_peer_av_context::av, "fi_av_open"));
  *av = is_under_rxm ? rxm::kNoObject : new PeerAv(*this, owner);
  return 0;
}

int PeerDomain::open_cq(fi_cq_attr* attr, fid_cq** cq, void* context) {
  require_argument(attr, "fi_cq_open", "attr");
  require_argument(cq, "fi_cq_open", "cq");
  fid_peer_cq& owner = owners(attr->flags, context, &fi_peer_cq_context::cq, "fi_cq_open");
  if (is_under_rxm) rxm_cq_ops = owner.owner_ops;
  *cq = is_under_rxm ? rxm::kNoObject : new PeerCq(*this, owner);
  return 0;
}

int PeerDomain::open_endpoint(fi_info* info, fid_ep** ep, void* context) {
  require_argument(info, "fi_endpoint", "info");
  require_argument(ep, "fi_endpoint", "ep");
  auto* transfers = static_cast<fi_peer_transfer_context*>(context);
  CollectiveEndpoint::check_peerage(*info, transfers);
  if (is_under_rxm) {
    *ep = new RxmEndpoint(*this, *transfers);
  } else {
    *ep = new PeerEndpoint(*this, *info, *transfers);
  }
  return 0;
}

PeerAv::PeerAv(PeerDomain& of, fid_peer_av& owners)
    : Shared("AV", "endpoints and AV sets"), domain(of), owner(&owners) {
  set_table(ops, [](fi_ops_av& t) {
    t.av_set = Method<&PeerAv::open_set>::call;
    t.insert = unsupported;
    t.insertsvc = unsupported;
    t.insertsym = unsupported;
    t.remove = unsupported;
    t.lookup = unsupported;
    t.straddr = [](fid_av*, const void*, char*, std::size_t*) -> const char* { return nullptr; };
  });
  fid = {FI_CLASS_AV, nullptr, fid_ops<PeerAv>()};
}

// fi_peer(3) names a flag here that no release defines, so none is asked for.
int PeerAv::open_set(fi_av_set_attr* attr, fid_av_set** set, void* context) {
  require_argument(attr, "fi_av_set", "attr");
  require_argument(set, "fi_av_set", "set");
  if (attr->comm_key_size > 0) require_argument(attr->comm_key, "fi_av_set", "comm_key");
  auto& owners_set = owners(FI_PEER, context, &fi_peer_av_set_context::av_set, "fi_av_set");
  *set = new PeerAvSet(*this, reinterpret_cast<fid_peer_av_set&>(owners_set), *attr);
  return 0;
}

PeerAvSet::PeerAvSet(PeerAv& of, fid_peer_av_set& owners, const fi_av_set_attr& attr)
    : av(of), owner(&owners), key(attr.comm_key_size) {
  set_table(ops, [](fi_ops_av_set& t) {
    t.addr = [](fid_av_set*, fi_addr_t* address) {
      *address = FI_ADDR_NOTAVAIL;  // A join has no use for a parent.
      return 0;
    };
    t.set_union = unsupported;
    t.intersect = unsupported;
    t.diff = unsupported;
    t.insert = unsupported;
    t.remove = unsupported;
  });
  copy_bytes(key.data(), {reinterpret_cast<const std::byte*>(attr.comm_key), key.size()});
  fid = {FI_CLASS_AV_SET, nullptr, fid_ops<PeerAvSet>()};
}

std::vector<fi_addr_t> PeerAvSet::members() const {
  std::vector<fi_addr_t> addresses(1);
  std::size_t count = addresses.size();
  int result = owner->owner_ops->members(owner, addresses.data(), &count);
  if (result == -FI_ETOOSMALL) {
    addresses.resize(count);
    result = owner->owner_ops->members(owner, addresses.data(), &count);
  }
  if (result < 0) {
    refuse(-result, "the owner cannot list the AV set's members: {}", fi_strerror(-result));
  }
  addresses.resize(count);
  return addresses;
}

PeerCq::PeerCq(PeerDomain& of, fid_peer_cq& owners)
    : Shared("CQ", "endpoints"), domain(of), owner(&owners) {
  set_table(ops, [](fi_ops_cq& t) {
    t.read = Method<&PeerCq::read>::call;
    t.strerror = [](fid_cq*, auto... args) { return ErrorText::explain(args...); };
    t.readfrom = unsupported;
    t.readerr = unsupported;
    t.sread = unsupported;
    t.sreadfrom = unsupported;
    t.signal = unsupported;
  });
  fid = {FI_CLASS_CQ, nullptr, fid_ops<PeerCq>()};
}

ssize_t PeerCq::read(void* /*buffer*/, std::size_t count) {
  if (count > 0) return -FI_ENOSYS;
  Polled polled;
  {
    const std::scoped_lock held(*domain->lock);
    for (PeerEndpoint* endpoint : endpoints) polled.add(endpoint->progress());
  }
  if (polled.should_yield) platform().yield();
  return -FI_EAGAIN;
}

PeerEq::PeerEq(PeerFabric& of, fid_eq& owners)
    : Shared("EQ", "endpoints"), fabric(of), owner(&owners) {
  set_table(ops, [](fi_ops_eq& t) {
    t.strerror = [](fid_eq*, auto... args) { return ErrorText::explain(args...); };
    t.read = unsupported;
    t.readerr = unsupported;
    t.write = unsupported;
    t.sread = unsupported;
  });
  fid = {FI_CLASS_EQ, nullptr, fid_ops<PeerEq>()};
}

}  // namespace sharp::prov::offload
