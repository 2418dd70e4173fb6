#include "prov/attributes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/bytes.hpp"
#include "lane/peer/peer_lane.hpp"
#include "prov/inner/inner.hpp"

namespace sharp::prov {
namespace {

constexpr std::uint64_t kMessages = FI_MSG | FI_TAGGED;
constexpr std::uint64_t kAccesses = FI_RMA | FI_ATOMIC;
constexpr std::uint64_t kPrimaryCaps = FI_COLLECTIVE | kMessages | kAccesses | FI_DIRECTED_RECV;
constexpr std::uint64_t kDirections = FI_SEND | FI_RECV;
constexpr std::uint64_t kOutbound = FI_READ | FI_WRITE;
constexpr std::uint64_t kInbound = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t kReceiveCaps = FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;
constexpr std::uint64_t kReachCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t kCaps =
    kPrimaryCaps | kDirections | kOutbound | kInbound | kReceiveCaps | kReachCaps | FI_FENCE;

// The registration modes that matter for remote access only. cxi demands the last in any case.
constexpr int kRemoteAccessModes =
    FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
constexpr std::uint64_t kContextModes = FI_CONTEXT | FI_CONTEXT2;
// The registration modes from before API 1.5, which later headers deprecate.
constexpr int kMrBasic = 1;
constexpr int kMrScalable = 2;

// A context's own list of capabilities may be the only one.
std::uint64_t asked_caps(const fi_info& hints) {
  return hints.caps | hints.tx_attr->caps | hints.rx_attr->caps | hints.domain_attr->caps;
}

std::uint64_t granted_caps(const fi_info& hints) {
  return capability_choices(hints).front();
}

std::size_t reserved_receives(const fi_info& hints) {
  return (granted_caps(hints) & FI_COLLECTIVE) != 0 ? PeerLane::kPostedReceives : 0;
}

void offer_only_if(bool holds, const char* hint) {
  if (!holds) throw Declined(FI_ENODATA, "sharp does not offer {}", hint);
}

// Otherwise all the inner endpoint's transfers are the collective endpoint's, whose contexts have
// room for the provider.
bool has_own_transfers(std::uint64_t caps) {
  return (caps & (kMessages | kAccesses)) != 0;
}

// psm3 lists the size of a key and no key, and cxi the job's key. Each finds its own again at open.
void hide_auth_key(auto& attr) {
  std::free(std::exchange(attr.auth_key, nullptr));  // NOLINT(*-no-malloc)
  attr.auth_key_size = 0;
}

}  // namespace

std::vector<std::uint64_t> capability_choices(const fi_info& hints) {
  std::uint64_t caps = asked_caps(hints);
  if (caps == 0) caps = FI_MULTI_RECV | FI_SOURCE;
  if ((hints.caps & kDirections) == 0) caps |= kDirections;
  std::vector<std::uint64_t> choices{caps};
  if ((caps & kPrimaryCaps) == 0) {
    choices = {caps | kPrimaryCaps, caps | (kPrimaryCaps & ~FI_ATOMIC),
               caps | (kPrimaryCaps & ~kAccesses)};
  }
  for (std::uint64_t& choice : choices) {
    if ((choice & kAccesses) != 0 && (hints.caps & (kOutbound | kInbound)) == 0) {
      choice |= kOutbound | kInbound;
    }
  }
  return choices;
}

bool wants_automatic_progress(const fi_domain_attr& domain) {
  return domain.data_progress == FI_PROGRESS_AUTO || domain.control_progress == FI_PROGRESS_AUTO;
}

void check_hints(const fi_info& hints) {
  const std::uint64_t caps = granted_caps(hints);
  const fi_domain_attr& domain = *hints.domain_attr;
  const fi_ep_attr& endpoint = *hints.ep_attr;

  if (const std::uint64_t missing = caps & ~kCaps; missing != 0) {
    std::array<char, 512> names{};
    offer_only_if(false, fi_tostr_r(names.data(), names.size(), &missing, FI_TYPE_CAPS));
  }
  offer_only_if(endpoint.type == FI_EP_UNSPEC || endpoint.type == FI_EP_RDM,
                "endpoints other than FI_EP_RDM");
  offer_only_if(endpoint.tx_ctx_cnt <= 1 && endpoint.rx_ctx_cnt <= 1 && domain.max_ep_tx_ctx <= 1 &&
                    domain.max_ep_rx_ctx <= 1 && domain.max_ep_stx_ctx == 0 &&
                    domain.max_ep_srx_ctx == 0,
                "scalable or shared contexts");
  offer_only_if(endpoint.auth_key_size == 0 && domain.auth_key_size == 0, "authorization keys");
  offer_only_if(
      domain.mr_iov_limit <= kMaxRegionIovs && domain.mr_key_size <= sizeof(std::uint64_t),
      "such large memory regions or keys");
  offer_only_if(domain.max_err_data <= ErrorText::kMaxSize, "that much error data");
  offer_only_if(hints.tx_attr->comp_order == 0 && hints.rx_attr->comp_order == 0,
                "ordered completions");
}

InfoPtr make_inner_hints(const fi_info& hints, std::uint64_t caps) {
  InfoPtr inner = duplicate(&hints);
  // Never FI_COLLECTIVE, on which rxm 2.6 crashes when FI_PROVIDER hides its own helper.
  inner->caps = (caps & ~FI_COLLECTIVE) | FI_TAGGED | kDirections;
  // opx lists FI_ASYNC_IOV, but keeps a list of buffers only if it has more than one.
  inner->mode =
      (has_own_transfers(caps) ? hints.mode & kContextModes : kContextModes) | FI_ASYNC_IOV;
  inner->handle = nullptr;
  inner->tx_attr->caps = inner->rx_attr->caps = 0;
  inner->tx_attr->mode = inner->rx_attr->mode = 0;
  // Intel MPI asks for all that is listed, and then for atomics in order, which ofi_rxm lacks.
  if ((caps & ~asked_caps(hints) & FI_ATOMIC) != 0) {
    inner->tx_attr->msg_order |=
        FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
  }
  if (inner->rx_attr->size > 0) inner->rx_attr->size += reserved_receives(hints);
  inner->ep_attr->type = FI_EP_RDM;
  inner->ep_attr->mem_tag_format = 0;

  fi_domain_attr& domain = *inner->domain_attr;
  domain.domain = nullptr;
  domain.threading = FI_THREAD_DOMAIN;  // Our lock covers it.
  domain.data_progress = FI_PROGRESS_MANUAL;
  domain.control_progress = FI_PROGRESS_UNSPEC;
  domain.av_type = FI_AV_TABLE;
  // Without FI_MR_LOCAL, the inner provider registers what it needs to.
  if ((caps & kAccesses) == 0) {
    domain.mr_mode = kRemoteAccessModes;
    domain.mr_key_size = domain.mr_iov_limit = domain.mr_cnt = domain.cntr_cnt = 0;
  } else if (domain.mr_mode != kMrBasic) {
    domain.mr_mode &= kRemoteAccessModes;
  }
  domain.max_err_data = 0;
  domain.caps = domain.mode = 0;

  inner->fabric_attr->fabric = nullptr;
  inner->fabric_attr->prov_version = inner->fabric_attr->api_version = 0;
  return inner;
}

std::uint64_t reserved_tag_bit(const fi_info& inner) {
  return std::bit_floor(inner.ep_attr->mem_tag_format);
}

bool suits_collectives(const fi_info& inner, const fi_info& hints) {
  // For some hints, such as Open MPI 5's, the tcp of 2.6 lists one entry without an address. Its
  // endpoint would have no socket to listen on.
  if (inner.ep_attr->protocol == FI_PROTO_XNET && inner.src_addr == nullptr) return false;
  // Each long transfer takes a tag that is never used again.
  constexpr std::uint64_t kFewestTags = std::uint64_t{1} << 47;
  const std::uint64_t reserved = reserved_tag_bit(inner);
  const bool shares_tags = (granted_caps(hints) & FI_COLLECTIVE) != 0;
  const bool tags_fit = hints.ep_attr->mem_tag_format >> (shares_tags ? 0 : 1) < reserved;
  return reserved >= kFewestTags && tags_fit && inner.ep_attr->max_msg_size >= MiB;
}

// 1.17's net lists FI_ATOMIC, and has none of the calls.
bool really_offers(const fi_info& inner, std::uint64_t caps) {
  return (caps & FI_ATOMIC) == 0 || inner.ep_attr->protocol != FI_PROTO_XNET;
}

void present(fi_info& entry, const fi_info& hints, std::uint64_t caps, std::uint32_t version) {
  constexpr std::uint64_t kBothWays = FI_COLLECTIVE | kMessages | kAccesses;
  const bool has_accesses = (caps & kAccesses) != 0;
  entry.caps = caps | (entry.caps & kReachCaps);
  entry.tx_attr->caps = entry.caps & (kBothWays | FI_SEND | kOutbound | FI_FENCE);
  entry.rx_attr->caps = entry.caps & (kBothWays | FI_RECV | kInbound | kReceiveCaps);
  entry.tx_attr->comp_order = entry.rx_attr->comp_order = 0;
  entry.rx_attr->size -= std::min(entry.rx_attr->size, reserved_receives(hints));
  if ((entry.mode & ~hints.mode & FI_ASYNC_IOV) != 0) {
    entry.tx_attr->iov_limit = entry.rx_attr->iov_limit = 1;
  }
  const std::uint64_t needless_modes =
      (FI_ASYNC_IOV & ~hints.mode) | (has_own_transfers(caps) ? 0 : kContextModes);
  entry.mode &= ~needless_modes;
  entry.tx_attr->mode &= ~needless_modes;
  entry.rx_attr->mode &= ~needless_modes;
  hide_auth_key(*entry.ep_attr);
  hide_auth_key(*entry.domain_attr);

  fi_ep_attr& endpoint = *entry.ep_attr;
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;
  if (hints.ep_attr->mem_tag_format != 0) {
    endpoint.mem_tag_format = hints.ep_attr->mem_tag_format;
  } else if ((entry.caps & FI_COLLECTIVE) != 0) {
    endpoint.mem_tag_format >>= 1;
  }

  const fi_domain_attr& wanted = *hints.domain_attr;
  fi_domain_attr& domain = *entry.domain_attr;
  domain.domain = nullptr;
  domain.threading = wanted.threading == FI_THREAD_UNSPEC ? FI_THREAD_DOMAIN : wanted.threading;
  domain.data_progress = domain.control_progress =
      wants_automatic_progress(wanted) ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
  domain.av_type = wanted.av_type == FI_AV_UNSPEC ? FI_AV_TABLE : wanted.av_type;
  if (has_accesses) {
    domain.mr_mode &= kRemoteAccessModes;
    domain.mr_iov_limit = std::min(domain.mr_iov_limit, kMaxRegionIovs);
  } else {
    domain.mr_mode = 0;
    domain.mr_key_size = sizeof(std::uint64_t);
    domain.mr_iov_limit = kMaxRegionIovs;
    domain.mr_cnt = domain.cntr_cnt = SIZE_MAX;
  }
  if (version < FI_VERSION(1, 5)) domain.mr_mode = kMrScalable;
  if (wanted.mr_mode == kMrBasic || wanted.mr_mode == kMrScalable) domain.mr_mode = wanted.mr_mode;
  domain.max_err_data = ErrorText::kMaxSize;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.max_ep_stx_ctx = domain.max_ep_srx_ctx = 0;
  domain.caps = entry.caps & kReachCaps;
  entry.fabric_attr->fabric = nullptr;
}

}  // namespace sharp::prov
