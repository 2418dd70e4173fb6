#include "prov/inner_endpoint.hpp"

#include <array>
#include <utility>

#include "prov/attributes.hpp"
#include "prov/info.hpp"

namespace sharp::prov {
namespace {

bool is_peers(const Watch* watch) {
  return watch != nullptr && (watch->flags & FI_PEER_TRANSFER) != 0;
}

// A side without a CQ wants no completions, but for those that are watched.
std::uint64_t selectivity(const Side& side) {
  return side.selective || !side.cq ? FI_SELECTIVE_COMPLETION : 0;
}

}  // namespace

InnerEndpoint::InnerEndpoint(Domain& domain, const fi_info* info, Watches& watches)
    : domain_(&domain), provider_(domain.settings().peer_provider), watches_(&watches) {
  const InnerMatch match = find_inner_to_open(domain.settings(), info, "fi_endpoint");
  fi_info& inner_info = *match.entries.front();
  peer_tag_bit_ = reserved_tag_bit(inner_info);
  has_sources_ = (info->caps & FI_SOURCE) != 0;

  const InnerProvider::Scope scope(provider_);
  endpoint_ = open_inner<fid_ep>("fi_endpoint", [&](auto out) {
    return fi_endpoint(&domain.inner(), &inner_info, out, nullptr);
  });
}

void InnerEndpoint::bind(fid_cntr& counter, std::uint64_t flags) {
  check_inner(fi_ep_bind(get(), &counter.fid, flags), "fi_ep_bind");
}

// A wait object slows most providers down, so it is asked for only if it will be used.
void InnerEndpoint::open_cq(bool will_be_slept_on) {
  fi_cq_attr attr{};
  attr.format = FI_CQ_FORMAT_TAGGED;
  attr.size = 4096;
  attr.wait_obj = FI_WAIT_FD;
  if (fid_cq* cq = nullptr;
      will_be_slept_on && fi_cq_open(&domain_->inner(), &attr, &cq, nullptr) == 0) {
    cq_.reset(cq);
    if (fi_control(&cq->fid, FI_GETWAIT, &wait_fd_) != 0) wait_fd_ = -1;
    return;
  }
  attr.wait_obj = FI_WAIT_NONE;
  cq_ = open_inner<fid_cq>(
      "fi_cq_open", [&](auto out) { return fi_cq_open(&domain_->inner(), &attr, out, nullptr); });
}

bool InnerEndpoint::try_wait() {
  fid* queue = &cq_->fid;
  return wait_fd_ < 0 || fi_trywait(&domain_->inner_fabric(), &queue, 1) != -FI_EAGAIN;
}

void InnerEndpoint::enable(fid_av& av, const Side& transmit, const Side& receive,
                           bool will_be_slept_on) {
  const InnerProvider::Scope scope(provider_);
  if (!cq_) open_cq(will_be_slept_on);
  check_inner(fi_ep_bind(get(), &av.fid, 0), "fi_ep_bind");
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_TRANSMIT | selectivity(transmit)), "fi_ep_bind");
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_RECV | selectivity(receive)), "fi_ep_bind");
  if (const int result = fi_enable(get()); result != 0) {
    // On a device with small queues, such as Soft-RoCE, rxm's default asks for too large a CQ.
    refuse(-result,
           "the inner provider {} cannot enable its endpoint: {}; try a smaller FI_UNIVERSE_SIZE, "
           "or another FI_SHARP_PEER_PROVIDER",
           provider_.name(), fi_strerror(-result));
  }
}

ssize_t InnerEndpoint::post_for_peer(const fi_msg_tagged& message, Direction direction) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  Watch* watch = watches_->take(message.context, FI_PEER_TRANSFER, 0);
  if (watch == nullptr) return -FI_EAGAIN;

  fi_msg_tagged inner = message;
  inner.tag |= peer_tag_bit_;
  inner.ignore &= ~peer_tag_bit_;
  inner.context = watch;
  const ssize_t result = direction == Direction::send ? fi_tsendmsg(get(), &inner, FI_COMPLETION)
                                                      : fi_trecvmsg(get(), &inner, FI_COMPLETION);
  if (result != 0) watches_->retire(*watch);
  return result;
}

ssize_t InnerEndpoint::cancel(void* context) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  Watch* watch = watches_->find(context);
  return fi_cancel(&endpoint_->fid, watch != nullptr ? watch : context);
}

bool InnerEndpoint::poll(const Outlets& outlets) {
  constexpr std::size_t kBatch = 16;
  std::array<fi_cq_tagged_entry, kBatch> entries;
  std::array<fi_addr_t, kBatch> sources;
  const ssize_t count = has_sources_
                            ? fi_cq_readfrom(cq_.get(), entries.data(), kBatch, sources.data())
                            : fi_cq_read(cq_.get(), entries.data(), kBatch);
  if (count == -FI_EAGAIN) return false;
  if (count == -FI_EAVAIL) {
    forward_error(outlets);
    return true;
  }
  check_inner(static_cast<int>(count), "fi_cq_read");

  for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
    fi_cq_tagged_entry& entry = entries[i];
    if (Watch* watch = watches_->as_watch(entry.op_context); is_peers(watch)) {
      entry.op_context = watches_->retire(*watch);
      outlets.peer_ops->complete(outlets.peer, &entry, {});
    } else {
      outlets.application->complete(entry, has_sources_ ? sources[i] : FI_ADDR_NOTAVAIL, watch);
    }
  }
  return count > 0;
}

void InnerEndpoint::forward_error(const Outlets& outlets) {
  abi::CqErrorSpace space;
  fi_cq_err_entry& entry = space.entry;
  if (fi_cq_readerr(cq_.get(), &entry, 0) <= 0) return;

  if (Watch* watch = watches_->as_watch(entry.op_context); is_peers(watch)) {
    entry.op_context = watches_->retire(*watch);
    outlets.peer_ops->comperr(outlets.peer, &entry);
  } else {
    // The inner provider's own code would mean nothing to our fi_cq_strerror.
    std::array<char, ErrorText::kMaxSize> buffer{};
    const char* detail = entry.prov_errno == 0
                             ? nullptr
                             : fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data,
                                              buffer.data(), buffer.size());
    entry.prov_errno = entry.err;
    outlets.application->fail(entry, detail != nullptr ? detail : fi_strerror(entry.err), watch);
  }
}

}  // namespace sharp::prov
