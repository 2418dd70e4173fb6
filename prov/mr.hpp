#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <list>
#include <vector>

#include "prov/domain.hpp"

namespace sharp::prov {

// A promise that some memory stays mapped, which lets the verbs lane register it on first use and
// keep it so. Nothing offers the application remote access, so the inner provider is not told.
class MemoryRegion : public fid_mr, Pinned {
 public:
  using Handle = fid_mr;

  // Call with the domain's lock held.
  MemoryRegion(Domain& domain, const fi_mr_attr& attr, std::uint64_t flags);

  static fi_ops_mr* domain_ops();

  DomainLock& mutex() const { return *domain_->lock(); }
  int close();

 private:
  Use<Domain> domain_;
  bool holds_key_;
  std::list<StableMemory::Promise> promises_;
  std::vector<Span> records_;
};

}  // namespace sharp::prov
