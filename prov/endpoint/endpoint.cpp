#include "prov/endpoint/endpoint.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <utility>

#include "base/address_format.hpp"
#include "base/interface_choice.hpp"
#include "prov/entry.hpp"
#include "prov/info.hpp"
#include "prov/inner/entry_choice.hpp"
#include "prov/inner/inner_sockets.hpp"
#include "prov/names.hpp"
#include "prov/objects/av_set.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

template <class Object>
void bind_once(Use<Object>& slot, Object& object, const char* what) {
  if (slot) refuse(FI_EINVAL, "fi_ep_bind: the endpoint has {} already", what);
  slot.acquire(object);
}

// Null unless `object` is an Object of this domain.
template <class Object>
Object* in_domain(fid* object, const Domain& domain) {
  if (!is_a<Object>(object) || &object_of<Object>(object).domain() != &domain) return nullptr;
  return &object_of<Object>(object);
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info* info, void* context)
    : OwnerEndpoint(domain.lock(), domain.progress_thread(), domain.settings().trace, info->caps,
                    context),
      domain_(domain),
      info_(duplicate(info)),
      transfers_(tracer(), contexts_),
      inner_(domain, info, contexts_) {
  install_tables();
  if (info->tx_attr != nullptr) transmit().op_flags = info->tx_attr->op_flags;
  if (info->rx_attr != nullptr) receive().op_flags = info->rx_attr->op_flags;
}

Endpoint::~Endpoint() {
  if (eq_) eq_->remove(*this);
  for (Poller* poller : pollers()) poller->remove(*this);
  if (av_) std::erase(av_->endpoints(), this);
  inner_.close();  // Before the peer, whose buffers it may be using.
  peer_.reset();
}

void Endpoint::announce_closing() {
  if (peer_ && peer_->announce_closing()) linger();
}

// Closing a socket with unread data resets it, and may destroy the failure messages just sent. This
// gives the members that are polling time to read them, and to stop sending.
void Endpoint::linger() {
  constexpr int kMilliseconds = 100;
  for (Wait wait(kMilliseconds); wait.go_on(progress().moved);) platform().yield();
}

int Endpoint::bind(::fid* object, std::uint64_t flags) {
  if (is_a<EventQueue>(object)) {  // Only joins need one, so it may come after fi_enable.
    bind_once(eq_, object_of<EventQueue>(object), "an EQ");
    eq_->add(*this);
    return 0;
  }
  if (enabled_) refuse(FI_EOPBADSTATE, "fi_ep_bind: the endpoint is enabled already");
  if (auto* av = in_domain<AddressVector>(object, *domain_)) {
    bind_once(av_, *av, "an AV");
    av_->endpoints().push_back(this);
    transfers_.set_addresses(*av_);
  } else if (auto* cq = in_domain<CompletionQueue>(object, *domain_)) {
    bind_cq(*cq, flags);
  } else if (auto* counter = in_domain<Counter>(object, *domain_)) {
    bind_counter(*counter, flags);
  } else {
    refuse(FI_EINVAL,
           "fi_ep_bind: only an EQ of this provider, or an AV, CQ or counter of the same domain, "
           "can be bound");
  }
  return 0;
}

void Endpoint::bind_cq(CompletionQueue& cq, std::uint64_t flags) {
  if ((flags & (FI_TRANSMIT | FI_RECV)) == 0 ||
      (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0) {
    refuse(FI_EBADFLAGS,
           "fi_ep_bind: a CQ takes FI_TRANSMIT, FI_RECV or both, and FI_SELECTIVE_COMPLETION");
  }
  if ((flags & FI_RECV) != 0 && receive().cq) {
    refuse(FI_EINVAL, "fi_ep_bind: the endpoint has a receive CQ already");
  }
  if ((flags & FI_TRANSMIT) != 0) {
    bind_once(transmit().cq, cq, "a transmit CQ");
    transmit().selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  }
  if ((flags & FI_RECV) != 0) {
    receive().cq.acquire(cq);
    receive().selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  }
}

void Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
  constexpr std::uint64_t kAccesses = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  if ((flags & ~(FI_SEND | FI_RECV | kAccesses)) != 0) {
    refuse(FI_EBADFLAGS,
           "fi_ep_bind: a counter takes FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ and "
           "FI_REMOTE_WRITE");
  }
  if ((flags & counted_) != 0) {
    refuse(FI_EINVAL, "fi_ep_bind: the endpoint has a counter for these operations already");
  }
  if ((flags & kAccesses) != 0) inner_.bind(counter.inner(), flags & kAccesses);
  if ((flags & FI_SEND) != 0) transmit().counter = &counter;
  if ((flags & FI_RECV) != 0) receive().counter = &counter;
  counted_ |= flags;
  counters_.emplace_back(counter);
}

int Endpoint::control(int command, void* argument) {
  auto* flags = static_cast<std::uint64_t*>(argument);
  switch (command) {
    case FI_GETOPSFLAG: *flags = side_named_by(flags).op_flags; return 0;
    case FI_SETOPSFLAG: {
      Side& side = side_named_by(flags);
      side.op_flags = *flags & ~(FI_TRANSMIT | FI_RECV);
      if (peer_) peer_->report_successes(transmit().reports_success(transmit().op_flags));
      return 0;
    }
    case FI_ENABLE:
      if (!enabled_) enable();
      return 0;
    default: return -FI_ENOSYS;
  }
}

Side& Endpoint::side_named_by(const std::uint64_t* flags) {
  require_argument(flags, "fi_control", "arg");
  const std::uint64_t direction = *flags & (FI_TRANSMIT | FI_RECV);
  if (direction != FI_TRANSMIT && direction != FI_RECV) {
    refuse(FI_EINVAL, "fi_control: give one of FI_TRANSMIT and FI_RECV");
  }
  return direction == FI_TRANSMIT ? transmit() : receive();
}

std::vector<Poller*> Endpoint::pollers() {
  std::vector<Poller*> all;
  if (thread_ != nullptr) all.push_back(&thread_->endpoints());
  if (transmit().cq) all.push_back(&transmit().cq->endpoints());
  if (receive().cq) all.push_back(&receive().cq->endpoints());
  for (const Use<Counter>& counter : counters_) all.push_back(&counter->endpoints());
  return all;
}

void Endpoint::enable() {
  if (!av_) refuse(FI_ENOAV, "fi_enable: bind an AV first");
  if (has_collectives() && !transmit().cq) {
    refuse(FI_ENOCQ, "fi_enable: bind a CQ with FI_TRANSMIT first; collectives complete there");
  }
  if (!transmit().cq && !receive().cq && counters_.empty()) {
    refuse(FI_ENOCQ, "fi_enable: bind a CQ or a counter first");
  }
  inner_.enable(av_->inner(), transmit(), receive(),
                std::ranges::any_of(pollers(), &Poller::sleeps));
  sinks_ = {&transfers_};
  record_opening(
      fmt::format("{} {}", inner_.provider().name(), printed_name(*inner_.get(), av_->inner())),
      own_name(*inner_.get(), domain_->addr_format()));

  if (has_collectives()) {
    const InfoPtr peer_info = duplicate(info_.get());
    peer_info->mode |= FI_PEER_TRANSFER;
    fi_peer_transfer_context transfers{sizeof transfers, &inner_.info(), this, nullptr};
    const CollectiveEndpoint::Owner owner{&transmit().cq->as_peer(),
                                          domain_->lock(),
                                          &domain_->stable_memory(),
                                          &tracer(),
                                          this,
                                          liveness_host()};
    peer_ =
        CollectiveEndpoint::open(*peer_info, &transfers, owner, platform(), domain_->settings());
    peer_->report_successes(transmit().reports_success(transmit().op_flags));
    sinks_.peer = peer_.get();
    sinks_.peer_ops = transfers.peer_ops;
  }
  enabled_ = true;
  for (Poller* poller : pollers()) poller->add(*this);
  wake_thread();
}

// Empty if the liveness socket can go beside the inner endpoint, or has no way to other hosts.
std::optional<IpAddress> Endpoint::liveness_host() const {
  if (is_ip_format(domain_->addr_format())) return std::nullopt;
  const EntryChoice choice(domain_->settings().iface);
  const Interface* interface = choice.interface_for(inner_.info(), domain_->preferred_address());
  return interface != nullptr ? std::optional(interface->subnet.address) : std::nullopt;
}

void Endpoint::describe_inner(Findings& findings) const {
  findings.push_back(describe_provider(inner_.provider().name(), *info_));
  findings.back().value += fmt::format(" on {}", inner_.info().domain_attr->name);
  findings.push_back(
      EntryChoice(domain_->settings().iface).describe(inner_.info(), domain_->preferred_address()));
}

int Endpoint::join(const void* address, std::uint64_t flags, fid_mc** mc, void* context) {
  constexpr const char* kCall = "fi_join_collective";
  if ((flags & FI_COLLECTIVE) == 0) return -FI_ENOSYS;  // Plain multicast.
  CollectiveEndpoint& peer = collectives(kCall);
  if ((flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV)) != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", kCall, flags & ~FI_COLLECTIVE);
  }
  require_argument(address, kCall, "addr");
  require_argument(mc, kCall, "mc");
  if (!eq_) {
    refuse(FI_ENOEQ, "{}: bind an EQ to the endpoint first; the join completes there", kCall);
  }

  // The parent takes no part in the join, but a stale one is a sign of a mistake.
  const auto& [set_handle, parent] = *static_cast<const fi_collective_addr*>(address);
  if (parent != FI_ADDR_NOTAVAIL && !av_->set_addresses().contains(parent) &&
      peer.find(parent) == nullptr) {
    refuse(FI_EINVAL,
           "{}: coll_addr {:#x} is not an open AV set, an open group of this endpoint or "
           "FI_ADDR_NOTAVAIL",
           kCall, parent);
  }
  const AddressSet& set = AddressSet::from_argument(set_handle, *av_, kCall);
  std::vector<MemberAddress> members;
  for (const fi_addr_t member : set.members()) {
    if (!av_->contains(member)) {
      refuse(FI_EINVAL, "{}: address {} has been removed from the AV", kCall, member);
    }
    members.push_back({av_->name_of(member), member});
  }

  *mc = &peer.join(members, set.key(), *eq_, context);
  joining_.store(true, std::memory_order_release);
  wake_thread();
  return 0;
}

// Polling the inner provider takes a system call, several times the cost of a collective on shared
// memory. While only those are in flight it is polled rarely: enough to hear of a failure, and to
// keep the application's own transfers moving.
bool Endpoint::should_poll_inner() {
  if (!peer_ || peer_->engine().waits_on_setup_lane()) return true;
  return ++polls_ % (has_point_to_point_ ? 32 : 256) == 0;
}

Polled Endpoint::progress() {
  if (!enabled_) return {};
  if (thread_ != nullptr) thread_->note_poll_by_application();
  const bool overdue = is_wait_overdue();
  const bool completions = (overdue || should_poll_inner()) && inner_.poll(sinks_);
  if (!peer_) {
    if (tracer().has_file() && is_overdue()) tracer().note_poll();
    return {.moved = completions};
  }

  const Polled polled = advance_collectives(overdue, completions);
  if (joining_.load(std::memory_order_relaxed) && !peer_->engine().is_joining()) {
    joining_.store(false, std::memory_order_release);
  }
  return polled;
}

bool Endpoint::needs_polling() const {
  return inner_.wait_fd() < 0 || (peer_ && peer_->engine().has_work());
}

// Before a sleep, nothing may be put off to a later poll.
SleepMode Endpoint::prepare_to_sleep() {
  const bool completions = inner_.poll(sinks_);
  if (completions || (peer_ && peer_->engine().progress(true) == Activity::moved) ||
      !inner_.try_wait()) {
    return SleepMode::none;
  }
  return needs_polling() ? SleepMode::timed : SleepMode::blocking;
}

void Endpoint::forget(fi_addr_t address) {
  if (peer_) peer_->forget(address);
}

void Endpoint::note_replaced(std::uint64_t name) {
  if (peer_) peer_->engine().note_replaced(name);
}

void Endpoint::disconnect(fi_addr_t address, Loss loss) {
  if (!av_->contains(address)) return;
  const std::optional<SocketAddress> own = own_socket(*inner_.get(), domain_->addr_format());
  const auto other = socket_at(av_->inner(), address, domain_->addr_format());
  if (other) shut_down_connections(*other, loss == Loss::host ? own : std::nullopt);
}

std::string Endpoint::describe_route(fi_addr_t address) {
  if (!av_->contains(address)) return {};
  const std::optional<SocketAddress> own = own_socket(*inner_.get(), domain_->addr_format());
  const auto other = socket_at(av_->inner(), address, domain_->addr_format());
  if (own && other) {
    if (is_loopback(other->host_text())) return {};
    return fmt::format(" (at {}, seen from {})", other->host_text(),
                       describe_own_address(own->host()));
  }
  return fmt::format(" (at {}, seen from {} on {})", printed_name(av_->inner(), address),
                     printed_name(*inner_.get(), av_->inner()), inner_.info().domain_attr->name);
}

ssize_t Endpoint::cancel(void* context) {
  if (!peer_ || context == nullptr || !peer_->cancel(context)) return inner_.cancel(context);
  wake_thread();
  return 0;
}

PointToPoint& Endpoint::begin_transfer(const Transfer& transfer) {
  if (!enabled_) refuse(FI_EOPBADSTATE, "a transfer needs fi_enable first");
  const bool has_counter = !transfer.is_message() && (counted_ & (FI_READ | FI_WRITE)) != 0;
  if (!transfers_.side(transfer.direction).is_bound() && !has_counter) {
    refuse(FI_ENOCQ, "a transfer needs a CQ or a counter bound with {}",
           transfer.direction == Direction::send ? "FI_TRANSMIT" : "FI_RECV");
  }
  has_point_to_point_ = true;
  wake_thread();
  return transfers_;
}

std::uint64_t Endpoint::reserved_tag_bits() const {
  return has_collectives() ? ~(inner_.peer_tag_bit() - 1) : 0;
}

}  // namespace sharp::prov
