#include "prov/objects/av_set.hpp"

#include "prov/coll/coll_addr.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {

AddressSet::AddressSet(AddressVector& av, const fi_av_set_attr& attr, void* context)
    : av_(av), coll_addr_(new_coll_addr(0)) {
  constexpr std::uint64_t kCollectiveSets =
      FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET | FI_ALLREDUCE_SET | FI_ALLGATHER_SET |
      FI_REDUCE_SCATTER_SET | FI_REDUCE_SET | FI_SCATTER_SET | FI_GATHER_SET;
  if ((attr.flags & ~(FI_UNIVERSE | kCollectiveSets)) != 0) {
    refuse(FI_EOPNOTSUPP, "fi_av_set: flags {:#x} are not supported", attr.flags);
  }
  if (attr.comm_key_size > 0) {
    require_argument(attr.comm_key, "fi_av_set", "comm_key");
    const Bytes key = std::as_bytes(std::span(attr.comm_key, attr.comm_key_size));
    key_.assign(key.begin(), key.end());
  }
  fill(attr);

  set_table(ops, [](fi_ops_av_set& t) {
    t.set_union = Method<&AddressSet::unite>::call;
    t.intersect = Method<&AddressSet::intersect>::call;
    t.diff = Method<&AddressSet::subtract>::call;
    t.insert = Method<&AddressSet::insert>::call;
    t.remove = Method<&AddressSet::remove>::call;
    t.addr = Method<&AddressSet::get_address>::call;
  });
  fid = {FI_CLASS_AV_SET, context, fid_ops<AddressSet>()};
  av.set_addresses().insert(coll_addr_);
}

void AddressSet::fill(const fi_av_set_attr& attr) {
  if ((attr.flags & FI_UNIVERSE) != 0) {
    for (const fi_addr_t address : av_->addresses_between(0, FI_ADDR_NOTAVAIL)) append(address);
    return;
  }
  const fi_addr_t start = attr.start_addr;
  const fi_addr_t end = attr.end_addr;
  if (start == FI_ADDR_NOTAVAIL && end == FI_ADDR_NOTAVAIL) return;
  if (end == FI_ADDR_NOTAVAIL || start > end || attr.stride == 0) {
    refuse(FI_EINVAL,
           "fi_av_set: a range needs start_addr <= end_addr and a stride, and an empty set needs "
           "FI_ADDR_NOTAVAIL for both");
  }
  for (const fi_addr_t address : av_->addresses_between(start, end)) {
    if ((address - start) % attr.stride == 0) append(address);
  }
  if (attr.count > 0 && members_.size() > attr.count) {
    refuse(FI_EINVAL, "fi_av_set: the range holds {} addresses, but count is {}", members_.size(),
           attr.count);
  }
}

const AddressSet& AddressSet::from_argument(const fid_av_set* set, const AddressVector& av,
                                            const char* call) {
  require_argument(set, call, "the AV set");
  if (!is_a<AddressSet>(&set->fid) || static_cast<const AddressSet*>(set)->av_.get() != &av) {
    refuse(FI_EINVAL, "{}: the AV set belongs to another AV", call);
  }
  return static_cast<const AddressSet&>(*set);
}

bool AddressSet::append(fi_addr_t address) {
  if (index_.contains(address)) return false;
  members_.push_back(address);
  index_.insert(address);
  return true;
}

template <class Predicate>
void AddressSet::remove_if(Predicate predicate) {
  std::erase_if(members_,
                [&](fi_addr_t address) { return predicate(address) && index_.erase(address) > 0; });
}

int AddressSet::unite(const fid_av_set* other) {
  for (const fi_addr_t address : from_argument(other, *av_, "fi_av_set_union").members()) {
    append(address);
  }
  return 0;
}

int AddressSet::intersect(const fid_av_set* other) {
  const AddressSet& kept = from_argument(other, *av_, "fi_av_set_intersect");
  remove_if([&](fi_addr_t address) { return !kept.index_.contains(address); });
  return 0;
}

int AddressSet::subtract(const fid_av_set* other) {
  const AddressSet& dropped = from_argument(other, *av_, "fi_av_set_diff");
  remove_if([&](fi_addr_t address) { return dropped.index_.contains(address); });
  return 0;
}

int AddressSet::insert(fi_addr_t address) {
  if (!av_->contains(address)) {
    refuse(FI_EINVAL, "fi_av_set_insert: address {} is not in the AV", address);
  }
  if (!append(address)) {
    refuse(FI_EINVAL, "fi_av_set_insert: address {} is in the set already", address);
  }
  return 0;
}

int AddressSet::remove(fi_addr_t address) {
  if (index_.erase(address) == 0) {
    refuse(FI_EINVAL, "fi_av_set_remove: address {} is not in the set", address);
  }
  std::erase(members_, address);
  return 0;
}

int AddressSet::get_address(fi_addr_t* coll_addr) const {
  require_argument(coll_addr, "fi_av_set_addr", "coll_addr");
  *coll_addr = coll_addr_;
  return 0;
}

}  // namespace sharp::prov
