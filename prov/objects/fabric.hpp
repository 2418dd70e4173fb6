#pragma once

#include <rdma/fi_eq.h>

#include "prov/ownership.hpp"

namespace sharp::prov {

// Holds nothing of the inner provider, which is not known until a domain is opened.
class Fabric : public FabricObject<fid_fabric>, public Shared {
 public:
  static int open(fi_fabric_attr* attr, fid_fabric** fabric, void* context);

  int open_domain(fi_info* info, fid_domain** domain, void* context);
  int open_eq(fi_eq_attr* attr, fid_eq** eq, void* context);
  int open_wait_set(fi_wait_attr* attr, fid_wait** set);
  static int try_wait(fid_fabric* fabric, ::fid** objects, int count);

 private:
  explicit Fabric(void* context);
};

}  // namespace sharp::prov
