#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>

#include "prov/domain.hpp"

namespace sharp::prov {

// No lane needs buffers registered and nothing offers remote access, so a region pins nothing and
// is not passed to the inner provider. It is checked, holds its key and keeps its domain open.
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
};

}  // namespace sharp::prov
