#include "prov/coll/multicast.hpp"

#include <algorithm>
#include <utility>

#include "prov/coll/collective_endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {

Multicast::Multicast(CollectiveEndpoint& of, std::shared_ptr<DomainLock> domain_lock,
                     fi_addr_t address, Addresses members, void* context)
    : endpoint(&of), lock(std::move(domain_lock)), shared_addresses(std::move(members)) {
  fid = {FI_CLASS_MC, context, fid_ops<Multicast>()};
  fi_addr = address;
}

Rank Multicast::rank_of(fi_addr_t root, const char* call) const {
  if (root < addresses.size() && addresses[root] == root) return static_cast<Rank>(root);
  const auto found = std::ranges::find(addresses, root);
  if (found == addresses.end()) {
    refuse(FI_EINVAL,
           "{}: root_addr {} is not a member of the group; give the root's address in this AV",
           call, root);
  }
  return static_cast<Rank>(found - addresses.begin());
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
