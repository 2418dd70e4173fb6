#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <list>
#include <vector>

#include "prov/objects/cntr.hpp"
#include "prov/objects/domain.hpp"

namespace sharp::prov {

// A promise that some memory stays mapped, which lets the verbs lane register it on first use and
// keep it so. The inner provider is told only of memory that others may access.
class MemoryRegion : public FabricObject<fid_mr>, NonMovable {
 public:
  // Call with the domain's lock held.
  MemoryRegion(Domain& domain, const fi_mr_attr& attr, std::uint64_t flags);
  ~MemoryRegion();

  static void install_table(fid_domain& domain);

  DomainLock& mutex() const { return *domain_->lock(); }
  int bind(::fid* object, std::uint64_t flags);
  int control(int command, void* argument);

 private:
  void record(const fi_mr_attr& attr, bool is_remote);

  Use<Domain> domain_;
  bool holds_key_ = false;  // In the domain's own list, for want of an inner region.
  std::list<StableMemory::Promise> promises_;
  std::vector<Span> records_;
  std::list<Use<Counter>> counters_;
  Owned<fid_mr> inner_;
};

}  // namespace sharp::prov
