#include "prov/inner/rxm_cq_limit.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "base/raised_flag.hpp"
#include "prov/inner/inner.hpp"
#include "prov/inner/memory_monitor.hpp"

namespace sharp::prov {
namespace {

using OpenCq = decltype(fi_ops_domain::cq_open);

std::atomic<OpenCq>& verbs_open_cq() {
  static std::atomic<OpenCq> function;
  return function;
}

bool& may_shrink_cq() {
  thread_local bool flag = false;
  return flag;
}

int open_largest_cq(fid_domain* domain, fi_cq_attr* attr, fid_cq** cq, void* context) {
  constexpr std::size_t kFewestEntries = 4096;
  int result = verbs_open_cq().load()(domain, attr, cq, context);
  while (result != 0 && may_shrink_cq() && attr->size / 2 > kFewestEntries) {
    attr->size = (attr->size - 1) / 2;  // Limits tend to be just under a power of two.
    result = verbs_open_cq().load()(domain, attr, cq, context);
  }
  return result;
}

}  // namespace

int enable_with_smaller_cq(fid_ep& endpoint, const std::string& device) {
  // rxm does not show its domain, but all those of verbs share one table of functions.
  const InfoPtr hints = duplicate(nullptr);
  hints->ep_attr->type = FI_EP_MSG;
  hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->name = ::strdup(device.c_str());
  const std::vector<InfoPtr> entries = InnerProvider("verbs").query({}, *hints);
  if (entries.empty()) return -FI_ENODATA;
  fi_info& info = *entries.front();
  const auto fabric = open_inner<fid_fabric>("fi_fabric", fi_fabric, info.fabric_attr);
  const auto domain = open_domain_keeping_hooks(*fabric, info, "verbs", false);

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const RaisedFlag shrinking(may_shrink_cq());
  const std::atomic_ref entry(domain->ops->cq_open);
  verbs_open_cq() = entry.load();
  entry = open_largest_cq;
  const int result = fi_enable(&endpoint);
  entry = verbs_open_cq().load();
  return result;
}

}  // namespace sharp::prov
