#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/bytes.hpp"
#include "prov/objects/av.hpp"

namespace sharp::prov {

// An ordered set of addresses. Its order is the order of ranks in the groups that join it. A join
// copies it, so it may be changed or closed at any time afterwards.
class AddressSet : public FabricObject<fid_av_set>, NonMovable {
 public:
  AddressSet(AddressVector& av, const fi_av_set_attr& attr, void* context);
  ~AddressSet() { av_->set_addresses().erase(coll_addr_); }
  DomainLock& mutex() const { return av_->mutex(); }

  // A set that the application passes as an argument, which must be one of `av`.
  static const AddressSet& from_argument(const fid_av_set* set, const AddressVector& av,
                                         const char* call);

  int unite(const fid_av_set* other);
  int intersect(const fid_av_set* other);
  int subtract(const fid_av_set* other);
  int insert(fi_addr_t address);
  int remove(fi_addr_t address);
  int get_address(fi_addr_t* coll_addr) const;

  std::span<const fi_addr_t> members() const { return members_; }
  Bytes key() const { return key_; }

 private:
  void fill(const fi_av_set_attr& attr);
  bool append(fi_addr_t address);
  template <class Predicate>
  void remove_if(Predicate predicate);

  Use<AddressVector> av_;
  fi_addr_t coll_addr_;
  std::vector<std::byte> key_;
  std::vector<fi_addr_t> members_;
  std::unordered_set<fi_addr_t> index_;  // The same, for look-ups.
};

}  // namespace sharp::prov
