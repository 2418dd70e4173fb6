#include "prov/inner/inner_endpoint.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "prov/attributes.hpp"
#include "prov/entry.hpp"
#include "prov/info.hpp"

namespace sharp::prov {
namespace {

bool is_peers(const TrackedContext* tracked) {
  return tracked != nullptr && (tracked->flags & FI_PEER_TRANSFER) != 0;
}

// A side without a CQ wants no completions, except those of tracked contexts.
std::uint64_t selectivity(const Side& side) {
  return side.selective || !side.cq ? FI_SELECTIVE_COMPLETION : 0;
}

}  // namespace

InnerEndpoint::InnerEndpoint(Domain& domain, const fi_info* info, TrackedContexts& contexts)
    : domain_(&domain), provider_(domain.settings().peer_provider), contexts_(&contexts) {
  info_ = std::move(find_inner_to_open(domain.settings(), info, "fi_endpoint").entries.front());
  fi_info& inner_info = *info_;
  peer_tag_bit_ = reserved_tag_bit(inner_info);
  defers_options_ = inner_info.ep_attr->protocol == FI_PROTO_SHM && fi_version() < FI_VERSION(2, 0);
  can_be_slept_on_ =
      inner_info.ep_attr->protocol != FI_PROTO_XNET || fi_version() >= FI_VERSION(1, 18);
  has_sources_ = (info->caps & FI_SOURCE) != 0;

  const InnerProvider::Scope scope(provider_);
  endpoint_ = open_inner<fid_ep>("fi_endpoint", fi_endpoint, &domain.inner(), &inner_info);
}

void InnerEndpoint::bind(fid_cntr& counter, std::uint64_t flags) {
  check_inner(fi_ep_bind(endpoint_.get(), &counter.fid, flags), "fi_ep_bind");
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
  cq_ = open_inner<fid_cq>("fi_cq_open", fi_cq_open, &domain_->inner(), &attr);
}

bool InnerEndpoint::try_wait() {
  fid* queue = &cq_->fid;
  return wait_fd_ < 0 || fi_trywait(&domain_->inner_fabric(), &queue, 1) != -FI_EAGAIN;
}

void InnerEndpoint::enable(fid_av& av, const Side& transmit, const Side& receive,
                           bool will_be_slept_on) {
  const InnerProvider::Scope scope(provider_);
  if (!cq_) open_cq(will_be_slept_on && can_be_slept_on_);
  check_inner(fi_ep_bind(get(), &av.fid, 0), "fi_ep_bind");
  has_av_ = true;
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_TRANSMIT | selectivity(transmit)), "fi_ep_bind");
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_RECV | selectivity(receive)), "fi_ep_bind");
  if (const int result = fi_enable(get()); result != 0) {
    refuse(-result,
           "the inner provider {} cannot enable its endpoint: {}; try another "
           "FI_SHARP_PEER_PROVIDER",
           provider_.name(), fi_strerror(-result));
  }
  defers_options_ = false;
  if (least_multi_receive_) {
    check_inner(set_option(FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &*least_multi_receive_,
                           sizeof(std::size_t)),
                "fi_setopt");
  }
}

// rxm crashes when it closes an endpoint that has never had an AV.
void InnerEndpoint::close() noexcept {
  fi_av_attr attr{};
  fid_av* av = nullptr;
  if (!has_av_ && fi_av_open(&domain_->inner(), &attr, &av, nullptr) == 0) {
    fi_ep_bind(get(), &av->fid, 0);
  }
  const Owned<fid_av> stand_in(av);
  endpoint_.reset();
}

int InnerEndpoint::get_option(int level, int name, void* value, std::size_t* size) {
  require_argument(value, "fi_getopt", "optval");
  require_argument(size, "fi_getopt", "optlen");
  if (!defers_options_ || level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) {
    return fi_getopt(&endpoint_->fid, level, name, value, size);
  }
  if (!least_multi_receive_) return -FI_EOPBADSTATE;
  if (std::exchange(*size, sizeof(std::size_t)) < sizeof(std::size_t)) return -FI_ETOOSMALL;
  copy_bytes(value, bytes_of(*least_multi_receive_));
  return 0;
}

int InnerEndpoint::set_option(int level, int name, const void* value, std::size_t size) {
  require_argument(value, "fi_setopt", "optval");
  if (!defers_options_ || level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) {
    return fi_setopt(&endpoint_->fid, level, name, value, size);
  }
  if (size != sizeof(std::size_t)) return -FI_EINVAL;
  least_multi_receive_ = load<std::size_t>(value);
  return 0;
}

ssize_t InnerEndpoint::post_for_peer(const fi_msg_tagged& message, Direction direction,
                                     std::uint64_t flags) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  TrackedContext* tracked = contexts_->take(message.context, FI_PEER_TRANSFER, 0);
  if (tracked == nullptr) return -FI_EAGAIN;

  fi_msg_tagged inner = message;
  inner.tag |= peer_tag_bit_;
  inner.ignore &= ~peer_tag_bit_;
  inner.context = tracked;
  const ssize_t result =
      direction == Direction::send
          ? fi_tsendmsg(get(), &inner, FI_COMPLETION | (flags & FI_DELIVERY_COMPLETE))
          : fi_trecvmsg(get(), &inner, FI_COMPLETION);
  if (result != 0) contexts_->retire(*tracked);
  return result;
}

ssize_t InnerEndpoint::cancel(void* context) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  TrackedContext* tracked = contexts_->find(context);
  return fi_cancel(&endpoint_->fid, tracked != nullptr ? tracked : context);
}

bool InnerEndpoint::poll(const CompletionSinks& sinks) {
  constexpr std::size_t kBatch = 16;
  std::array<fi_cq_tagged_entry, kBatch> entries;
  std::array<fi_addr_t, kBatch> sources;
  const ssize_t count = has_sources_
                            ? fi_cq_readfrom(cq_.get(), entries.data(), kBatch, sources.data())
                            : fi_cq_read(cq_.get(), entries.data(), kBatch);
  if (count == -FI_EAGAIN) return false;
  if (count == -FI_EAVAIL) {
    forward_error(sinks);
    return true;
  }
  check_inner(static_cast<int>(count), "fi_cq_read");

  for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
    fi_cq_tagged_entry& entry = entries[i];
    if (TrackedContext* tracked = contexts_->as_tracked(entry.op_context); is_peers(tracked)) {
      entry.op_context = contexts_->retire(*tracked);
      sinks.peer_ops->complete(sinks.peer, &entry, {});
    } else {
      sinks.application->complete(entry, has_sources_ ? sources[i] : FI_ADDR_NOTAVAIL, tracked);
    }
  }
  return count > 0;
}

void InnerEndpoint::forward_error(const CompletionSinks& sinks) {
  abi::CqErrorSpace space;
  fi_cq_err_entry& entry = space.entry;
  if (fi_cq_readerr(cq_.get(), &entry, 0) <= 0) return;

  if (TrackedContext* tracked = contexts_->as_tracked(entry.op_context); is_peers(tracked)) {
    entry.op_context = contexts_->retire(*tracked);
    sinks.peer_ops->comperr(sinks.peer, &entry);
  } else {
    // Programs that expect these errors often read them into an entry whose err_data they have not
    // initialised, which does no harm as long as there is no text to put there.
    if (entry.err == FI_ECANCELED || entry.err == FI_ENOMSG || entry.err == FI_ETRUNC) {
      entry.prov_errno = entry.err;
      return sinks.application->fail(entry, "", tracked);
    }
    // The inner provider's own code would mean nothing to our fi_cq_strerror.
    std::array<char, ErrorText::kMaxSize> buffer{};
    const char* detail = entry.prov_errno == 0
                             ? nullptr
                             : fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data,
                                              buffer.data(), buffer.size());
    entry.prov_errno = entry.err;
    sinks.application->fail(entry, detail != nullptr ? detail : fi_strerror(entry.err), tracked);
  }
}

}  // namespace sharp::prov
