#include "prov/inner/verbs_under_rxm.hpp"

#include <atomic>
#include <mutex>
#include <string>

#include "prov/entry.hpp"
#include "prov/inner/verbs_closing.hpp"

namespace sharp::prov {
namespace {

using OpenVerbsDomain = decltype(fi_ops_fabric::domain);

std::atomic<OpenVerbsDomain>& original_open_domain() {
  static std::atomic<OpenVerbsDomain> function;
  return function;
}

VerbsUnderRxm*& now_opening() {
  thread_local VerbsUnderRxm* opening = nullptr;
  return opening;
}

}  // namespace

// rxm does not show its objects, but all fabrics of verbs share one table of functions. That is
// changed for the length of this call, and other threads get what they would have got.
Owned<fid_domain> VerbsUnderRxm::open_domain(const fi_fabric_attr& fabric,
                                             const std::function<Owned<fid_domain>()>& open) {
  std::string provider = "verbs";
  fi_fabric_attr attr{nullptr, fabric.name, provider.data(), 0, fabric.api_version};
  const auto verbs = open_inner<fid_fabric>("fi_fabric", fi_fabric, &attr);

  struct Interception : NonMovable {
    Interception(fi_ops_fabric& table, VerbsUnderRxm* opening) : entry(table.domain) {
      original_open_domain() = entry.load();
      entry = open_verbs_domain;
      now_opening() = opening;
    }
    ~Interception() {
      now_opening() = nullptr;
      entry = original_open_domain().load();
    }

    std::atomic_ref<OpenVerbsDomain> entry;
  };
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const Interception interception(*verbs->ops, this);
  return open();
}

int VerbsUnderRxm::open_verbs_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain,
                                     void* context) {
  const int result = original_open_domain().load()(fabric, info, domain, context);
  VerbsUnderRxm* self = now_opening();
  if (self == nullptr || result != 0) return result;
  fi_ops_domain*& functions = (*domain)->ops;
  if (!self->domain_) {
    self->domain_.emplace(*self, functions);
    self->domain_->cq_open = open_cq;
    self->domain_->endpoint = open_endpoint;
  }
  if (functions == self->domain_->original) functions = &*self->domain_;
  return 0;
}

int VerbsUnderRxm::open_cq(fid_domain* domain, fi_cq_attr* attr, fid_cq** cq, void* context) {
  constexpr std::size_t kFewestEntries = 4096;
  const Table& table = Table::of(domain->ops);
  int result = table.original->cq_open(domain, attr, cq, context);
  while (result != 0 && attr->size / 2 > kFewestEntries) {
    attr->size = (attr->size - 1) / 2;  // Limits tend to be just under a power of two.
    result = table.original->cq_open(domain, attr, cq, context);
  }
  return result == 0 ? guard_verbs_cq(**cq) : result;
}

int VerbsUnderRxm::open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint,
                                 void* context) {
  const Table& table = Table::of(domain->ops);
  const int result = table.original->endpoint(domain, info, endpoint, context);
  // Under FI_HOOK, rxm's own endpoints come this way too.
  if (result != 0 || info->ep_attr->type != FI_EP_MSG) return result;
  return guard_verbs_endpoint(**endpoint);
}

}  // namespace sharp::prov
