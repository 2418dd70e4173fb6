#include "prov/inner_endpoint.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "prov/attributes.hpp"
#include "prov/info.hpp"

namespace sharp::prov {
namespace {

CompletionQueue* queue_for(std::uint64_t flags, const InnerEndpoint::Outlets& outlets) {
  return (flags & (FI_RECV | FI_MULTI_RECV)) != 0 ? outlets.receive : outlets.transmit;
}

}  // namespace

InnerEndpoint::InnerEndpoint(Domain& domain, const fi_info* info)
    : provider_(domain.settings().peer_provider) {
  const InnerMatch match = find_inner_to_open(domain.settings(), info, "fi_endpoint");
  fi_info& inner_info = *match.entries.front();
  peer_tag_bit_ = reserved_tag_bit(inner_info);
  has_sources_ = (info->caps & FI_SOURCE) != 0;
  peer_contexts_.reserve(kMaxPeerTransfers);

  fi_cq_attr cq_attr{};
  cq_attr.format = FI_CQ_FORMAT_TAGGED;
  cq_attr.size = 4096;
  const InnerProvider::Scope scope(provider_);
  cq_ = open_inner<fid_cq>(
      "fi_cq_open", [&](auto out) { return fi_cq_open(&domain.inner(), &cq_attr, out, nullptr); });
  endpoint_ = open_inner<fid_ep>("fi_endpoint", [&](auto out) {
    return fi_endpoint(&domain.inner(), &inner_info, out, nullptr);
  });
}

void InnerEndpoint::enable(fid_av& av, std::uint64_t transmit_flags, std::uint64_t receive_flags) {
  const InnerProvider::Scope scope(provider_);
  check_inner(fi_ep_bind(get(), &av.fid, 0), "fi_ep_bind");
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_TRANSMIT | transmit_flags), "fi_ep_bind");
  check_inner(fi_ep_bind(get(), &cq_->fid, FI_RECV | receive_flags), "fi_ep_bind");
  if (const int result = fi_enable(get()); result != 0) {
    // On a device with small queues, such as Soft-RoCE, rxm's default asks for too large a CQ.
    refuse(-result,
           "the inner provider {} cannot enable its endpoint: {}; try a smaller FI_UNIVERSE_SIZE, "
           "or another FI_SHARP_PEER_PROVIDER",
           provider_.name(), fi_strerror(-result));
  }
}

ssize_t InnerEndpoint::post_for_peer(const fi_msg_tagged& message, std::uint64_t direction) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  if (first_free_ == nullptr) {
    if (peer_contexts_.size() == kMaxPeerTransfers) return -FI_EAGAIN;
    first_free_ = &peer_contexts_.emplace_back();
  }
  PeerContext& context = *std::exchange(first_free_, first_free_->next_free);
  context.original = message.context;

  fi_msg_tagged inner = message;
  inner.tag |= peer_tag_bit_;
  inner.ignore &= ~peer_tag_bit_;
  inner.context = &context;
  const ssize_t result = direction == FI_SEND ? fi_tsendmsg(get(), &inner, FI_COMPLETION)
                                              : fi_trecvmsg(get(), &inner, FI_COMPLETION);
  if (result != 0) retire(context);
  return result;
}

ssize_t InnerEndpoint::cancel(void* context) {
  if (!endpoint_) return -FI_EOPBADSTATE;
  const auto of_peer = std::ranges::find(peer_contexts_, context, &PeerContext::original);
  return fi_cancel(&endpoint_->fid,
                   context != nullptr && of_peer != peer_contexts_.end() ? &*of_peer : context);
}

InnerEndpoint::PeerContext* InnerEndpoint::as_peer_context(void* context) {
  constexpr std::less<const void*> kBefore;
  const bool inside = !kBefore(context, peer_contexts_.data()) &&
                      kBefore(context, peer_contexts_.data() + peer_contexts_.size());
  return inside ? static_cast<PeerContext*>(context) : nullptr;
}

void* InnerEndpoint::retire(PeerContext& context) {
  context.next_free = std::exchange(first_free_, &context);
  return std::exchange(context.original, nullptr);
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
    if (PeerContext* context = as_peer_context(entry.op_context)) {
      entry.op_context = retire(*context);
      outlets.peer_ops->complete(outlets.peer, &entry, {});
    } else if (CompletionQueue* queue = queue_for(entry.flags, outlets)) {
      queue->write(entry, has_sources_ ? sources[i] : FI_ADDR_NOTAVAIL);
    }
  }
  return count > 0;
}

void InnerEndpoint::forward_error(const Outlets& outlets) {
  abi::CqErrorSpace space;
  fi_cq_err_entry& entry = space.entry;
  if (fi_cq_readerr(cq_.get(), &entry, 0) <= 0) return;

  if (PeerContext* context = as_peer_context(entry.op_context)) {
    entry.op_context = retire(*context);
    outlets.peer_ops->comperr(outlets.peer, &entry);
  } else if (CompletionQueue* queue = queue_for(entry.flags, outlets)) {
    // The inner provider's own code would mean nothing to our fi_cq_strerror.
    std::array<char, ErrorText::kMaxSize> buffer{};
    const char* detail = entry.prov_errno == 0
                             ? nullptr
                             : fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data,
                                              buffer.data(), buffer.size());
    entry.prov_errno = entry.err;
    queue->write_error(entry, detail != nullptr ? detail : fi_strerror(entry.err));
  }
}

}  // namespace sharp::prov
