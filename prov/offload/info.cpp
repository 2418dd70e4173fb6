#include "prov/offload/info.hpp"

#include <cstring>

#include "engine/engine.hpp"
#include "prov/abi.hpp"
#include "prov/inner/inner.hpp"
#include "prov/provider.hpp"

namespace sharp::prov::offload {

// libfabric asks only on behalf of those who pass its private flag for offload providers.
int get_info(std::uint32_t /*version*/, const char* /*node*/, const char* /*service*/,
             std::uint64_t /*flags*/, const fi_info* hints, fi_info** info) {
  // sharp's own search for an inner provider includes hidden ones, and so reaches here too.
  if (InnerProvider::current() != nullptr) return -FI_ENODATA;
  const InfoPtr wanted = duplicate(hints);
  if (hints != nullptr && (hints->mode & FI_PEER_TRANSFER) == 0) {
    throw Declined(FI_ENODATA, "{} needs the mode FI_PEER_TRANSFER", kName);
  }
  if ((wanted->caps & ~(FI_COLLECTIVE | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM)) != 0 ||
      (wanted->ep_attr->type != FI_EP_UNSPEC && wanted->ep_attr->type != FI_EP_RDM) ||
      wanted->domain_attr->data_progress == FI_PROGRESS_AUTO) {
    throw Declined(FI_ENODATA, "{} offers only FI_COLLECTIVE, on FI_EP_RDM, with manual progress",
                   kName);
  }
  static_cast<void>(current_settings());  // A bad setting hides this provider, as it does sharp.

  InfoPtr entry = duplicate(nullptr);
  entry->caps = entry->tx_attr->caps = entry->rx_attr->caps = FI_COLLECTIVE;
  entry->mode = FI_PEER_TRANSFER;
  entry->tx_attr->size = Engine::kMaxInFlight;
  entry->tx_attr->iov_limit = 1;
  entry->ep_attr->type = FI_EP_RDM;
  entry->ep_attr->tx_ctx_cnt = entry->ep_attr->rx_ctx_cnt = 1;
  entry->domain_attr->name = ::strdup(kName);
  entry->domain_attr->threading = FI_THREAD_SAFE;
  entry->domain_attr->data_progress = entry->domain_attr->control_progress = FI_PROGRESS_MANUAL;
  entry->fabric_attr->name = ::strdup(kName);
  *info = entry.release();
  return 0;
}

}  // namespace sharp::prov::offload
