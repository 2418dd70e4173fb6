#include "prov/coll/collective_endpoint.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <unordered_set>
#include <utility>

#include "aggregation/socket_uplinks.hpp"
#include "engine/fault/liveness_socket.hpp"
#include "engine/fault/reach.hpp"
#include "prov/coll/coll_addr.hpp"
#include "prov/entry.hpp"
#include "prov/inner/providers.hpp"
#include "prov/names.hpp"

namespace sharp::prov {
namespace {

// The fields that the error entries of a CQ and an EQ have in common.
template <class Entry>
Entry error_entry(const Error& failure) {
  Entry entry{};
  entry.err = entry.prov_errno = fabric_code(failure.status());
  entry.err_data = const_cast<char*>(failure.what());  // NOLINT(*-const-cast): it is only read.
  entry.err_data_size = std::strlen(failure.what()) + 1;
  return entry;
}

void check_written(ssize_t result) {
  if (result == -FI_ENOMEM) [[unlikely]] {
    throw std::bad_alloc();
  }
}

}  // namespace

void CollectiveEndpoint::check_peerage(const fi_info& info,
                                       const fi_peer_transfer_context* transfers) {
  if ((info.mode & FI_PEER_TRANSFER) == 0) {
    refuse(FI_EINVAL, "fi_endpoint: the collective endpoint needs the mode FI_PEER_TRANSFER");
  }
  if (transfers == nullptr || transfers->size < sizeof *transfers || transfers->ep == nullptr) {
    refuse(FI_EINVAL,
           "fi_endpoint: the context must be a fi_peer_transfer_context with the owner's endpoint");
  }
}

std::unique_ptr<CollectiveEndpoint> CollectiveEndpoint::open(const fi_info& info,
                                                             fi_peer_transfer_context* transfers,
                                                             Owner owner, Platform& platform,
                                                             const Settings& settings) {
  check_peerage(info, transfers);
  static constinit fi_ops_transfer_peer callbacks = [] {
    auto t = sized_table<fi_ops_transfer_peer>();
    // The last argument is an address or a pointer to one, depending on the release.
    t.complete = [](fid_ep* peer, fi_cq_tagged_entry* entry, auto /*source*/) {
      return guarded([&]() -> ssize_t {
        object_of<CollectiveEndpoint>(peer).peer_lane_->complete(entry->op_context, entry->len,
                                                                 Status::ok);
        return 0;
      });
    };
    t.comperr = [](fid_ep* peer, fi_cq_err_entry* entry) {
      return guarded([&]() -> ssize_t {
        object_of<CollectiveEndpoint>(peer).peer_lane_->complete(entry->op_context, 0,
                                                                 status_of_code(entry->err));
        return 0;
      });
    };
    return t;
  }();
  transfers->peer_ops = &callbacks;

  const std::uint64_t name = own_name(*transfers->ep, info.addr_format);
  const fi_info& owner_info = transfers->info != nullptr ? *transfers->info : info;
  const std::optional<SocketAddress> socket = own_socket(*transfers->ep, info.addr_format);
  PeerLane::Network network = network_of(owner_info);
  if (!network.is_rdma && socket) network.speed = speed_at(socket->host());
  auto lane = std::make_unique<PeerLane>(*transfers->ep, name, network, owner.helper);
  auto liveness = std::make_unique<LivenessSocket>(
      platform, owner.liveness_host ? SocketAddress::ip(*owner.liveness_host, 0) : socket,
      settings.cutoff);
  if (owner.liveness_host) liveness->expect_duplicate_addresses();
  return std::make_unique<CollectiveEndpoint>(std::move(owner), name, std::move(lane),
                                              std::move(liveness), platform, settings);
}

CollectiveEndpoint::CollectiveEndpoint(Owner owner, std::uint64_t name,
                                       std::unique_ptr<TaggedLane> peer_lane,
                                       std::unique_ptr<Liveness> liveness, Platform& platform,
                                       const Settings& settings)
    : fid_ep{},
      owner_(std::move(owner)),
      name_(name),
      peer_lane_(peer_lane.get()),
      engine_(platform, settings,
              open_lanes(platform, settings, *owner_.stable_memory, *owner_.tracer,
                         std::move(peer_lane)),
              std::move(liveness), *this,
              aggregation::make_connector(
                  settings.aggregation,
                  lane_environment(platform, settings, *owner_.stable_memory, *owner_.tracer))),
      backoff_(platform) {
  fid.fclass = FI_CLASS_EP;
}

CollectiveEndpoint::~CollectiveEndpoint() {
  for (Multicast* multicast : groups_) {
    if (multicast == nullptr) continue;
    if (multicast->has_events) fi_control(&eq_->fid, kDiscardEventsOf, &multicast->fid);
    multicast->endpoint = nullptr;
  }
}

bool CollectiveEndpoint::announce_closing() {
  engine_.enqueue_inline_call();
  spinner_.drain();
  closing_ = true;
  return engine_.announce_closing();
}

void CollectiveEndpoint::on_finished(void* context, const Error* failure) {
  if (closing_) return;
  if (failure == nullptr) {
    check_written(owner_.cq->owner_ops->write(owner_.cq, context, FI_COLLECTIVE, 0, nullptr, 0, 0,
                                              FI_ADDR_NOTAVAIL));
    return;
  }
  abi::CqErrorSpace space{error_entry<fi_cq_err_entry>(*failure)};
  space.entry.op_context = context;
  space.entry.flags = FI_COLLECTIVE;
  check_written(owner_.cq->owner_ops->writeerr(owner_.cq, &space.entry));
}

bool CollectiveEndpoint::cancel(const void* context) {
  return engine_.cancel_collective(context) ||
         (engine_.is_joining() && std::ranges::any_of(groups_, [&](const Multicast* multicast) {
            return multicast != nullptr && multicast->fid.context == context &&
                   engine_.cancel_join(multicast);
          }));
}

Rank CollectiveEndpoint::find_own_rank(std::span<const MemberAddress> members) const {
  std::unordered_set<std::uint64_t> names;
  for (const auto& [name, address] : members) {
    if (!names.insert(name).second) {
      throw Error(Status::invalid,
                  "fi_join_collective: address {} names an endpoint that is in the set already",
                  address);
    }
  }
  const auto self = std::ranges::find(members, name_, &MemberAddress::name);
  if (self == members.end()) {
    throw Error(Status::invalid,
                "fi_join_collective: this endpoint is not a member of the AV set, and only members "
                "may join");
  }
  return static_cast<Rank>(self - members.begin());
}

fid_mc& CollectiveEndpoint::join(std::span<const MemberAddress> members, Bytes key, fid_eq& eq,
                                 void* context) {
  std::vector<fi_addr_t> addresses;
  addresses.reserve(members.size());
  for (const auto& [name, address] : members) addresses.push_back(address);
  Owned<fid_mc> multicast(&reserve(addresses, eq, context));
  start(static_cast<Multicast&>(*multicast), members, key);
  return *multicast.release();
}

Multicast& CollectiveEndpoint::reserve(std::span<const fi_addr_t> members, fid_eq& eq,
                                       void* context) {
  if (members.size() > kMaxMembers) {
    refuse(FI_EMSGSIZE, "fi_join_collective: a group has at most {} members", kMaxMembers);
  }
  Multicast& multicast =
      add(std::make_shared<const std::vector<fi_addr_t>>(members.begin(), members.end()), context,
          "fi_join_collective");
  eq_ = &eq;
  return multicast;
}

fid_mc& CollectiveEndpoint::make_subgroup(fi_addr_t parent, const std::size_t* ranks,
                                          std::size_t count, std::uint64_t key) {
  constexpr const char* kCall = "sharp_ops_ep.subgroup";
  const Multicast& whole = joined(parent, kCall);
  if ((ranks == nullptr) != (count == 0)) {
    refuse(FI_EINVAL, "{}: give ranks and their count, or null and 0 for all members", kCall);
  }
  const std::span members(ranks, count);
  Multicast::Addresses addresses = whole.shared_addresses;
  if (!members.empty()) {
    std::vector<fi_addr_t> part;
    part.reserve(std::min(count, whole.addresses.size()));
    for (const std::size_t rank : members) {  // The engine refuses those that are out of range.
      if (rank < whole.addresses.size()) part.push_back(whole.addresses[rank]);
    }
    addresses = std::make_shared<const std::vector<fi_addr_t>>(std::move(part));
  }
  // The handle comes first, since a key is spent once the engine has made its subgroup.
  Multicast& multicast = add(std::move(addresses), nullptr, kCall);
  multicast.has_events = false;
  Owned<fid_mc> handle(&multicast);
  multicast.group = &engine_.make_subgroup(*whole.group, members, key);
  multicast.state = Multicast::State::joined;
  return *handle.release();
}

Multicast& CollectiveEndpoint::add(Multicast::Addresses members, void* context, const char* call) {
  if (gaps_.empty()) {
    if (groups_.size() == kMaxGroups) {
      refuse(FI_ENOSPC, "{}: an endpoint has at most {} groups", call, kMaxGroups);
    }
    groups_.push_back(nullptr);
    gaps_.reserve(groups_.capacity());
    gaps_.push_back(groups_.size() - 1);
  }
  auto* multicast =
      new Multicast(*this, owner_.lock, new_coll_addr(gaps_.back()), std::move(members), context);
  groups_[gaps_.back()] = multicast;
  gaps_.pop_back();
  return *multicast;
}

void CollectiveEndpoint::start(Multicast& multicast, std::span<const MemberAddress> members,
                               Bytes key) {
  multicast.group = &engine_.join(members, find_own_rank(members), key, &multicast);
}

void CollectiveEndpoint::on_joined(void* context, const Error* failure) {
  auto& multicast = *static_cast<Multicast*>(context);
  multicast.state = failure == nullptr ? Multicast::State::joined : Multicast::State::failed;
  if (failure == nullptr) {
    const fi_eq_entry entry{&multicast.fid, multicast.fid.context, 0};
    check_written(fi_eq_write(eq_, FI_JOIN_COMPLETE, &entry, sizeof entry, 0));
    return;
  }
  const std::optional<Rank> unreached = find_unreached(*failure, multicast.addresses.size());
  const Error described(failure->status(), "{}{}", failure->what(),
                        unreached && owner_.helper != nullptr
                            ? owner_.helper->describe_route(multicast.addresses[*unreached])
                            : "");
  auto entry = error_entry<fi_eq_err_entry>(described);
  entry.fid = &multicast.fid;
  entry.context = multicast.fid.context;
  check_written(fi_eq_write(eq_, FI_JOIN_COMPLETE, &entry, sizeof entry, abi::kEventIsError));
}

void CollectiveEndpoint::leave(Multicast& multicast) {
  if (multicast.group != nullptr) engine_.leave(*multicast.group);
  if (multicast.has_events) fi_control(&eq_->fid, kDiscardEventsOf, &multicast.fid);
  groups_[index_of(multicast.fi_addr)] = nullptr;
  gaps_.push_back(index_of(multicast.fi_addr));
}

Multicast* CollectiveEndpoint::find(fi_addr_t coll_addr) const {
  const std::size_t index = index_of(coll_addr);
  Multicast* multicast = index < groups_.size() ? groups_[index] : nullptr;
  return multicast != nullptr && multicast->fi_addr == coll_addr ? multicast : nullptr;
}

const Multicast& CollectiveEndpoint::joined(fi_addr_t coll_addr, const char* call) const {
  const Multicast* multicast = find(coll_addr);
  if (multicast == nullptr) {
    refuse(FI_EINVAL,
           "{}: coll_addr {:#x} is not an open group of this endpoint; pass fi_mc_addr() of one "
           "that it has joined",
           call, coll_addr);
  }
  if (multicast->state != Multicast::State::joined) {
    refuse(FI_EOPBADSTATE, "{}: the group's join has {}", call,
           multicast->state == Multicast::State::failed
               ? "failed"
               : "not completed; wait for FI_JOIN_COMPLETE");
  }
  return *multicast;
}

}  // namespace sharp::prov
