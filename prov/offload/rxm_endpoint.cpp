#include "prov/offload/rxm_endpoint.hpp"

#include <rdma/fi_cm.h>
#include <sys/epoll.h>

#include <algorithm>

#include "prov/endpoint/endpoint.hpp"
#include "prov/inner/inner.hpp"
#include "prov/names.hpp"
#include "prov/offload/tables.hpp"
#include "prov/provider.hpp"

namespace sharp::prov::offload {
namespace {

[[noreturn]] void refuse_root(const CollectiveCall& call) {
  refuse(FI_EINVAL, "{}: root_addr {} is not a member of the group", call.name(), call.root);
}

// The context of a bootstrap's allgather is ShadowGroup::gathered.
template <class Entry>
std::atomic<int>& outcome_of(const Entry& entry) {
  return *static_cast<std::atomic<int>*>(entry.op_context);
}

}  // namespace

RxmEndpoint::RxmEndpoint(PeerDomain& domain, fi_peer_transfer_context& transfers)
    : domain_(domain),
      owner_(transfers.ep),
      owner_info_(duplicate(transfers.info)),
      guard_(std::make_shared<Guard>()) {
  guard_->endpoint = this;
  fid = {FI_CLASS_EP, nullptr, fid_ops<RxmEndpoint>()};
  cm = table_instance<blank_connection_table>();
  progress.fill([](EndpointShell* self) { static_cast<RxmEndpoint*>(self)->advance(); });
  install_tables<RxmEndpoint>(*this, transfers);
}

RxmEndpoint::~RxmEndpoint() {
  const std::scoped_lock lock(guard_->mutex);
  guard_->endpoint = nullptr;
  if (own_) own_->ep.reset();  // First, so that it tells the other members of unfinished work.
}

// rxm never says that it is enabled, so this waits for the first collective.
void RxmEndpoint::start() {
  fid_cq* cq = rxm::transmit_cq(*owner_);
  completions_ = cq != nullptr ? rxm::peer_of(*cq, domain_->rxm_cq_ops) : nullptr;
  if (completions_ == nullptr) refuse(FI_ENOCQ, "a collective needs a CQ bound with FI_TRANSMIT");

  fi_wait_obj kind = FI_WAIT_NONE;
  if (int epoll = -1; fi_control(&cq->fid, FI_GETWAITOBJ, &kind) == 0 && kind == FI_WAIT_FD &&
                      fi_control(&cq->fid, FI_GETWAIT, &epoll) == 0) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (::epoll_ctl(epoll, EPOLL_CTL_ADD, wakeup_.emplace().get(), &event) != 0) {
      throw system_error("cannot join rxm's wait object", errno);
    }
  }
  const Settings& settings = domain_->settings;
  own_.emplace(*owner_, *owner_info_, !settings.iface.empty() || !settings.peer_provider.empty());
}

ssize_t RxmEndpoint::submit(const CollectiveCall& call) {
  const std::scoped_lock lock(guard_->mutex);
  if (call.coll_addr == 0 || call.coll_addr == FI_ADDR_NOTAVAIL) {
    refuse(FI_EINVAL, "{}: coll_addr is not a group", call.name());
  }
  if (!own_) start();
  ShadowGroup& shadow = shadow_of(call);
  if (shadow.stage == ShadowGroup::Stage::joined) {
    const ssize_t result = pass_on(shadow, call);
    if (result == 0) count_call(1);
    return result;
  }

  if (shadow.waiting.size() == Engine::kMaxInFlight) return -FI_EAGAIN;
  const auto root = has_root(call.collective) ? std::ranges::find(shadow.members, call.root)
                                              : shadow.members.begin();
  if (root == shadow.members.end()) refuse_root(call);
  // Only for its checks, since a call that waits can no longer be refused.
  bind_buffers(check_call(call, shadow.rank, static_cast<Rank>(shadow.members.size()),
                          static_cast<Rank>(root - shadow.members.begin())),
               call.input, call.output);
  shadow.waiting.push_back(call);
  count_call(1);
  if (shadow.stage == ShadowGroup::Stage::failed) give_up(shadow, shadow.error, shadow.reason);
  return 0;
}

RxmEndpoint::ShadowGroup& RxmEndpoint::shadow_of(const CollectiveCall& call) {
  const fi_addr_t coll_addr = call.coll_addr;
  const rxm::GroupView group(coll_addr);
  const auto known = shadows_.find(coll_addr);
  const bool is_known = known != shadows_.end();
  if (is_known && (group.is_joined || std::ranges::equal(group.members, known->second->members))) {
    return *known->second;
  }

  auto shadow = std::make_shared<ShadowGroup>();
  shadow->members.assign(group.members.begin(), group.members.end());
  shadow->rank = find_own_rank(group.members, call.name());
  shadow->infos.resize(group.members.size());
  shadow->own_info.nonce = platform().random();
  std::size_t size = shadow->own_info.name.size();
  check_inner(fi_getname(&own_->ep->fid, shadow->own_info.name.data(), &size), "fi_getname");
  shadow->own_info.name_size = size;

  if (is_known) {
    retire(coll_addr);
  } else {
    rxm::before_close(*group.home, [guard = guard_, coll_addr] {
      const std::scoped_lock lock(guard->mutex);
      if (guard->endpoint != nullptr) guard->endpoint->retire(coll_addr);
    });
  }
  // At once, so that it has the same place among the group's operations on every member.
  gathering_.push_back(shadow);
  const ssize_t result =
      fi_allgather(owner_, &shadow->own_info, sizeof(MemberInfo), nullptr, shadow->infos.data(),
                   nullptr, coll_addr, FI_UINT8, FI_PEER_TRANSFER, &shadow->gathered);
  if (result != 0) shadow->gathered = static_cast<int>(-result);
  return *(shadows_[coll_addr] = std::move(shadow));
}

Rank RxmEndpoint::find_own_rank(std::span<const fi_addr_t> members, const char* call) const {
  const std::uint64_t name = own_name(*owner_, owner_info_->addr_format);
  const auto self = std::ranges::find(members, name, [&](fi_addr_t address) {
    return name_at(*rxm::address_vector(*owner_), address, owner_info_->addr_format);
  });
  if (self == members.end()) {
    refuse(FI_EINVAL, "{}: this endpoint is not a member of the group", call);
  }
  return static_cast<Rank>(self - members.begin());
}

void RxmEndpoint::retire(fi_addr_t coll_addr) {
  const auto entry = shadows_.extract(coll_addr);
  if (!entry.empty()) {
    give_up(*entry.mapped(), FI_ECANCELED, "the group was closed with collectives in flight");
  }
}

ssize_t RxmEndpoint::pass_on(const ShadowGroup& shadow, CollectiveCall call) {
  call.coll_addr = fi_mc_addr(shadow.group.get());
  if (has_root(call.collective)) {
    const auto root = shadow.addresses.find(call.root);
    if (root == shadow.addresses.end()) refuse_root(call);
    call.root = root->second;
  }
  return object_of<Endpoint>(own_->ep.get()).submit(call);
}

// NOLINTBEGIN(*-convert-member-functions-to-static): the table calls them as members.
ssize_t RxmEndpoint::complete(fi_cq_tagged_entry* entry) {
  outcome_of(*entry) = 0;
  return 0;
}

ssize_t RxmEndpoint::fail(fi_cq_err_entry* entry) {
  outcome_of(*entry) = entry->err;
  return 0;
}
// NOLINTEND(*-convert-member-functions-to-static)

void RxmEndpoint::advance() noexcept {
  const std::unique_lock lock(guard_->mutex, std::try_to_lock);
  // With nothing in flight, others may still need an answer, but not on every one of rxm's polls.
  if (!lock || !own_ || (calls_ == 0 && gathering_.empty() && ++idle_polls_ % 64 != 0)) return;
  guarded([&] {
    gathering_.remove_if([&](const std::shared_ptr<ShadowGroup>& shadow) {
      if (shadow->gathered == ShadowGroup::kUnfinished) return false;
      if (shadow->stage == ShadowGroup::Stage::gathering) join(*shadow);
      return true;
    });
    read_completions();
    if (joining_ > 0) read_joins();
    return 0;
  });
}

void RxmEndpoint::join(ShadowGroup& shadow) {
  try {
    check_inner(-shadow.gathered, "fi_allgather");
    fi_av_set_attr attr{};
    attr.start_addr = attr.end_addr = FI_ADDR_NOTAVAIL;
    attr.comm_key = reinterpret_cast<std::uint8_t*>(&shadow.infos.front().nonce);
    attr.comm_key_size = sizeof(MemberInfo::nonce);
    const auto set = open_inner<fid_av_set>("fi_av_set", fi_av_set, own_->av.get(), &attr);
    for (std::size_t rank = 0; rank < shadow.members.size(); ++rank) {
      fi_addr_t& address = shadow.addresses[shadow.members[rank]];
      if (shadow.infos[rank].name_size != shadow.own_info.name_size ||
          fi_av_insert(own_->av.get(), shadow.infos[rank].name.data(), 1, &address, 0, nullptr) !=
              1) {
        refuse(FI_EHOSTUNREACH,
               "rank {} has an address of another kind; set FI_SHARP_IFACE alike on all", rank);
      }
      check_inner(fi_av_set_insert(set.get(), address), "fi_av_set_insert");
    }
    shadow.group = open_inner<fid_mc>("fi_join_collective", [&](auto out, void* /*context*/) {
      return fi_join_collective(own_->ep.get(), FI_ADDR_NOTAVAIL, set.get(), 0, out, &shadow);
    });
    shadow.stage = ShadowGroup::Stage::joining;
    ++joining_;
    shadow.infos = {};
  } catch (const Refusal& refusal) {
    platform().warn(refusal.what());
    give_up(shadow, refusal.code(), refusal.what());
  }
}

// A shadow group that has failed has closed its handle, and so has no event here.
void RxmEndpoint::read_joins() {
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  fi_eq_err_entry error{};
  const ssize_t result = fi_eq_read(own_->eq.get(), &event, &entry, sizeof entry, 0);
  if (result > 0) {
    open(*static_cast<ShadowGroup*>(entry.context));
  } else if (result == -FI_EAVAIL && fi_eq_readerr(own_->eq.get(), &error, 0) > 0) {
    give_up(*static_cast<ShadowGroup*>(error.context), error.err,
            static_cast<const char*>(error.err_data));
  }
}

void RxmEndpoint::open(ShadowGroup& shadow) {
  shadow.stage = ShadowGroup::Stage::joined;
  --joining_;
  for (; !shadow.waiting.empty(); shadow.waiting.pop_front()) {
    const ssize_t result = guarded([&] { return pass_on(shadow, shadow.waiting.front()); });
    // If one call is lost, the later ones would be matched with the wrong calls of other members.
    if (result != 0) {
      return give_up(shadow, static_cast<int>(-result),
                     "a collective that had waited for the bootstrap could not start");
    }
  }
}

void RxmEndpoint::read_completions() {
  std::array<fi_cq_entry, 16> entries{};
  for (ssize_t count = 0;
       (count = fi_cq_read(own_->cq.get(), entries.data(), entries.size())) != -FI_EAGAIN;) {
    if (abi::CqErrorSpace space;
        count == -FI_EAVAIL && fi_cq_readerr(own_->cq.get(), &space.entry, 0) > 0) {
      report_failure(space.entry.op_context, space.entry.err,
                     static_cast<const char*>(space.entry.err_data));
      continue;
    }
    check_inner(static_cast<int>(count), "fi_cq_read");
    for (const fi_cq_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      completions_->owner_ops->write(completions_, entry.op_context, FI_COLLECTIVE, 0, nullptr, 0,
                                     0, FI_ADDR_NOTAVAIL);
      count_call(-1);
    }
    return;
  }
}

void RxmEndpoint::give_up(ShadowGroup& shadow, int error, std::string reason) {
  if (std::exchange(shadow.stage, ShadowGroup::Stage::failed) == ShadowGroup::Stage::joining) {
    --joining_;
  }
  shadow.group.reset();
  shadow.error = error;
  shadow.reason = std::move(reason);
  for (; !shadow.waiting.empty(); shadow.waiting.pop_front()) {
    report_failure(shadow.waiting.front().context, error, shadow.reason);
  }
}

void RxmEndpoint::report_failure(void* context, int error, std::string reason) {
  abi::CqErrorSpace space;
  space.entry.op_context = context;
  space.entry.flags = FI_COLLECTIVE;
  space.entry.err = space.entry.prov_errno = error;
  space.entry.err_data = reason.data();
  space.entry.err_data_size = reason.size() + 1;
  completions_->owner_ops->writeerr(completions_, &space.entry);
  count_call(-1);
}

void RxmEndpoint::count_call(int change) {
  calls_ += static_cast<std::size_t>(change);
  if (wakeup_) wakeup_->set_ready(calls_ > 0);
}

}  // namespace sharp::prov::offload
