#include "prov/multicast.hpp"

#include <utility>

#include "prov/collective_endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {

Multicast::Multicast(CollectiveEndpoint& of, std::shared_ptr<DomainLock> domain_lock,
                     fi_addr_t address, void* context)
    : fid_mc{}, endpoint(&of), lock(std::move(domain_lock)) {
  static constinit fi_ops table = closable<Multicast>();
  fid = {FI_CLASS_MC, context, &table};
  fi_addr = address;
}

int Multicast::close() {
  {
    const std::scoped_lock held(*lock);
    if (endpoint != nullptr) endpoint->leave(*this);
  }
  delete this;
  return 0;
}

}  // namespace sharp::prov
