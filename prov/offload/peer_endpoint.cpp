#include "prov/offload/peer_endpoint.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>

#include "prov/inner/inner.hpp"
#include "prov/offload/info.hpp"
#include "prov/offload/tables.hpp"
#include "prov/provider.hpp"

namespace sharp::prov::offload {

PeerEndpoint::PeerEndpoint(PeerDomain& domain, const fi_info& info,
                           fi_peer_transfer_context& transfers)
    : domain_(domain),
      info_(duplicate(&info)),
      owner_info_(duplicate(transfers.info)),
      transfers_{sizeof transfers_, owner_info_.get(), transfers.ep, nullptr},
      tracer_(platform(), domain.settings.trace),
      backoff_(platform()) {
  if (transfers.info != nullptr) {
    constexpr std::uint64_t kNeeded = FI_TAGGED | FI_DIRECTED_RECV;
    const fi_info& owner = *owner_info_;
    if ((owner.caps & kNeeded) != kNeeded || (owner.domain_attr->mr_mode & FI_MR_LOCAL) != 0 ||
        owner.ep_attr->max_msg_size < MiB) {
      refuse(FI_EINVAL,
             "fi_endpoint: the owner must offer FI_TAGGED, FI_DIRECTED_RECV and messages of 1 MiB, "
             "without FI_MR_LOCAL");
    }
    info_->addr_format = owner.addr_format;
  }

  set_table(cm, [](fi_ops_cm& t) {
    t = blank_connection_table();
    t.join = Method<&PeerEndpoint::join>::call;
  });
  fid = {FI_CLASS_EP, nullptr, fid_ops<PeerEndpoint>()};
  install_tables<PeerEndpoint>(*this, transfers);
}

PeerEndpoint::~PeerEndpoint() {
  if (cq_) std::erase(cq_->endpoints, this);
}

int PeerEndpoint::bind(::fid* object, std::uint64_t flags) {
  if (is_a<PeerEq>(object) && !eq_) {
    eq_.acquire(object_of<PeerEq>(object));
  } else if (is_a<PeerAv>(object) && !av_) {
    av_.acquire(object_of<PeerAv>(object));
  } else if (is_a<PeerCq>(object) && (flags & FI_TRANSMIT) == 0) {
    return 0;  // Nothing completes there.
  } else if (is_a<PeerCq>(object) && !cq_) {
    cq_.acquire(object_of<PeerCq>(object));
    cq_->endpoints.push_back(this);
    is_selective_ = (flags & FI_SELECTIVE_COMPLETION) != 0;
  } else {
    refuse(FI_EINVAL, "fi_ep_bind: the endpoint takes one AV, one CQ and one EQ, all of {}", kName);
  }
  return 0;
}

int PeerEndpoint::control(int command, void* /*argument*/) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  if (collectives_) return 0;
  if (!av_) refuse(FI_ENOAV, "fi_enable: bind an AV first");
  if (!cq_) refuse(FI_ENOCQ, "fi_enable: bind a CQ with FI_TRANSMIT first");
  collectives_ = CollectiveEndpoint::open(
      *info_, &transfers_, {cq_->owner, domain_->lock, &domain_->stable_memory, &tracer_},
      platform(), domain_->settings);
  collectives_->report_successes(!is_selective_ ||
                                 (owner_info_->tx_attr->op_flags & FI_COMPLETION) != 0);
  address_exchange_.emplace(*transfers_.ep, collectives_->name());
  const TextId text = tracer_.text(kName);
  record_ = tracer_.begin(SHARP_TRACE_ENDPOINT, tracer_.now(), [&](Record& record) {
    record.text = text;
    record.as.endpoint = {collectives_->name(), FI_COLLECTIVE};
  });
  return 0;
}

CollectiveEndpoint& PeerEndpoint::collectives(const char* call) {
  if (!collectives_) refuse(FI_EOPBADSTATE, "{}: call fi_enable first", call);
  return *collectives_;
}

int PeerEndpoint::join(const void* address, std::uint64_t flags, fid_mc** mc, void* context) {
  constexpr const char* kCall = "fi_join_collective";
  if ((flags & FI_COLLECTIVE) == 0) return -FI_ENOSYS;
  CollectiveEndpoint& peer = collectives(kCall);
  require_argument(address, kCall, "addr");
  require_argument(mc, kCall, "mc");
  if (!eq_) {
    refuse(FI_ENOEQ, "{}: bind an EQ to the endpoint first; the join completes there", kCall);
  }
  const fid_av_set* handle = static_cast<const fi_collective_addr*>(address)->set;
  if (handle == nullptr || !is_a<PeerAvSet>(&handle->fid)) {
    refuse(FI_EINVAL, "{}: the AV set is not one of {}", kCall, kName);
  }

  const auto& set = static_cast<const PeerAvSet&>(*handle);
  const std::vector<fi_addr_t> members = set.members();
  const fi_addr_t self = av_->owner->owner_ops->ep_addr(av_->owner, transfers_.ep);
  if (std::ranges::count(members, self) != 1) {
    refuse(FI_EINVAL, "{}: this endpoint is not a member of the AV set, and only members may join",
           kCall);
  }
  *mc = &peer.reserve(members, *eq_->owner, context);
  joins_.push_back({(*mc)->fi_addr, members, set.key});
  for (const fi_addr_t member : members) {
    if (member != self) address_exchange_->start(member);
  }
  own_address_ = self;
  return 0;
}

// Joins of the same members become ready together, and so start in the order of their calls.
bool PeerEndpoint::try_to_start(WaitingJoin& join) {
  Multicast* multicast = collectives_->find(join.coll_addr);
  if (multicast == nullptr) return true;
  try {
    while (join.members.size() < join.addresses.size()) {
      const fi_addr_t address = join.addresses[join.members.size()];
      const std::optional<std::uint64_t> name =
          address == own_address_ ? collectives_->name() : address_exchange_->name_at(address);
      if (!name) return false;
      join.members.push_back({*name, address});
    }
    collectives_->start(*multicast, join.members, join.key);
  } catch (const Error& failure) {
    collectives_->fail(*multicast, failure);
  }
  return true;
}

Polled PeerEndpoint::progress() {
  if (!collectives_) return {};
  address_exchange_->progress();
  joins_.remove_if([this](WaitingJoin& join) { return try_to_start(join); });

  const std::uint64_t clock = platform().coarse_clock();
  if (collectives_->engine().progress(std::exchange(clock_, clock) != clock) == Activity::waiting ||
      !joins_.empty()) {
    return {.should_yield = backoff_.should_yield()};
  }
  backoff_.reset();
  return {};
}

ssize_t PeerEndpoint::submit(const CollectiveCall& call) {
  return collectives(call.name()).submit(call);
}

ssize_t PeerEndpoint::cancel(void* context) {
  return collectives_ && collectives_->cancel(context) ? 0 : -FI_ENOENT;
}

ssize_t PeerEndpoint::complete(fi_cq_tagged_entry* entry) {
  if (address_exchange_ && address_exchange_->complete(entry->op_context, Status::ok)) return 0;
  return transfers_.peer_ops->complete(&collectives("a completion"), entry, {});
}

ssize_t PeerEndpoint::fail(fi_cq_err_entry* entry) {
  if (address_exchange_ &&
      address_exchange_->complete(entry->op_context, status_of_code(entry->err))) {
    return 0;
  }
  return transfers_.peer_ops->comperr(&collectives("a completion"), entry);
}

}  // namespace sharp::prov::offload
