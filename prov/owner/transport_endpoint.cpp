#include "prov/owner/transport_endpoint.hpp"

#include <utility>
#include <vector>

#include "base/digest.hpp"
#include "lane/costs.hpp"
#include "lane/verbs/other_fabrics.hpp"
#include "prov/endpoint/blank_tables.hpp"
#include "prov/inner/providers.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

using Name = MultihomedLiveness::Contact;
static_assert(sizeof(Name) == SHARP_NAME_SIZE && std::has_unique_object_representations_v<Name>);

// While all work is on shared memory, the owner is polled only to hear of a failure. Its poll may
// yield, so this exceeds the polls after which Backoff does, or that would not see a crowded core.
constexpr std::uint32_t kPollsPerOwnerPoll = 1024;

std::uint64_t digest_of_name(const Name& name) {
  return Digest().add(bytes_of(name)).value();
}

// An owner does not say which network it uses, but one on verbs has a device open. This is asked
// once, before any lane of sharp's has opened one.
bool owner_has_rdma() {
  static const bool has_it =
      verbs::has_fabric("/sys/class") && has_open_file("/dev/infiniband/uverbs");
  return has_it;
}

// Beside a fabric, an IP interface may be far slower than what the owner uses.
LinkSpeed likely_speed(std::span<const Interface> best_first) {
  if (owner_has_rdma()) return {.latency_ns = kFabricCosts.latency_ns};
  if (best_first.empty() || verbs::has_fabric("/sys/class")) return {};
  return speed_of(best_first.front());
}

// The owner's network stays unless the user has asked for the verbs lane, or that is no slower.
Settings adapted_to(const sharp_owner& owner, Settings settings) {
  settings.verbs.owner_has_rdma = owner_has_rdma();
  if (!asks_for_lanes(settings)) {
    settings.verbs.use =
        (owner.flags & SHARP_OWNER_ONE_HOST) != 0 ? verbs::Use::never : verbs::Use::if_fastest;
  }
  return settings;
}

}  // namespace

TransportEndpoint::TransportEndpoint(const sharp_owner& owner, const Settings& settings)
    : OwnerEndpoint(std::make_shared<DomainLock>((owner.flags & SHARP_OWNER_THREADS) != 0), nullptr,
                    settings.trace, FI_COLLECTIVE, owner.context),
      owner_(owner) {
  install_tables();
  const bool is_one_host = (owner.flags & SHARP_OWNER_ONE_HOST) != 0;
  auto liveness = std::make_unique<MultihomedLiveness>(
      platform(), settings.iface, is_one_host ? std::nullopt : settings.cutoff);
  const std::uint64_t name = digest_of_name(liveness->contact());
  auto lane = std::make_unique<TransportLane>(
      owner_, name, is_one_host ? LinkSpeed{} : likely_speed(liveness->interfaces()));
  liveness_ = liveness.get();
  lane_ = lane.get();
  record_opening(owner.name, name);
  peer_ = std::make_unique<CollectiveEndpoint>(
      CollectiveEndpoint::Owner{&cq_, shared_lock(), &stable_memory_, &tracer()}, name,
      std::move(lane), std::move(liveness), platform(), adapted_to(owner, settings));
}

void TransportEndpoint::install_tables() {
  set_table(ops, [](fi_ops_ep& t) {
    t = blank_general_table();
    t.cancel = Method<&TransportEndpoint::cancel>::call;
  });
  set_table(cm, [](fi_ops_cm& t) {
    t = blank_connection_table();
    t.getname = Method<&TransportEndpoint::get_name>::call;
  });

  static constexpr auto kComplete = []<class Handle>(Handle* outlet, void* context, int error,
                                                     const void* reason) -> ssize_t {
    const sharp_owner& owner = *static_cast<Outlet<Handle>*>(outlet)->owner;
    owner.complete(owner.context, context, error, static_cast<const char*>(reason));
    return 0;
  };
  cq_.owner = eq_.owner = &owner_;
  set_table(cq_.owner_ops, [](fi_ops_cq_owner& t) {
    t.write = [](fid_peer_cq* cq, void* context, auto... /*rest*/) {
      return kComplete(cq, context, 0, nullptr);
    };
    t.writeerr = [](fid_peer_cq* cq, const fi_cq_err_entry* entry) {
      return kComplete(cq, entry->op_context, entry->err, entry->err_data);
    };
  });
  // No event is kept, so there is none to discard.
  set_table(eq_.fid.ops, [](fi_ops& t) { t.control = unsupported; });
  set_table(eq_.ops, [](fi_ops_eq& t) {
    t.write = [](fid_eq* eq, std::uint32_t /*event*/, const void* entry, std::size_t /*size*/,
                 std::uint64_t flags) {
      if ((flags & abi::kEventIsError) == 0) {
        return kComplete(eq, load<fi_eq_entry>(entry).context, 0, nullptr);
      }
      const auto failure = load<fi_eq_err_entry>(entry);
      return kComplete(eq, failure.context, failure.err, failure.err_data);
    };
  });
}

int TransportEndpoint::get_name(void* name, std::size_t* size) const {
  require_argument(size, "fi_getname", "addrlen");
  if (std::exchange(*size, sizeof(Name)) < sizeof(Name)) return -FI_ETOOSMALL;
  require_argument(name, "fi_getname", "addr");
  copy_bytes(name, bytes_of(liveness_->contact()));
  return 0;
}

fid_mc& TransportEndpoint::join(std::span<const sharp_member> members, Bytes key, void* context) {
  std::vector<MemberAddress> addresses;
  addresses.reserve(members.size());
  for (const sharp_member& member : members) {
    const auto name = load<Name>(&member.name);
    liveness_->learn(name);
    addresses.push_back({digest_of_name(name), member.address});
  }
  return peer_->join(addresses, key, eq_, context);
}

int TransportEndpoint::poll(std::uint64_t flags) {
  const bool is_nested = (flags & SHARP_POLL_NESTED) != 0;
  std::unique_lock lock =
      is_nested ? std::unique_lock(mutex(), std::try_to_lock) : std::unique_lock(mutex());
  if (!lock || lane_->is_in_owner()) return -FI_EBUSY;

  const bool overdue = is_wait_overdue();
  const bool needs_owner =
      overdue || peer_->engine().waits_on_setup_lane() || ++polls_ % kPollsPerOwnerPoll == 0;
  const Polled polled = advance_collectives(overdue, needs_owner && lane_->poll_owner(flags));
  lock.unlock();
  if (polled.should_yield && !is_nested) platform().yield();
  return 0;
}

}  // namespace sharp::prov
