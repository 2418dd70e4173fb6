#pragma once

#include <rdma/fi_endpoint.h>

#include "prov/ownership.hpp"

namespace sharp::prov::offload {

// A whole endpoint of the provider sharp, enabled, for an owner that cannot carry our transfers.
// The members close in reverse order.
struct OwnEndpoint {
  // Unless the settings choose for it, it goes on the owner's domain and host address. Throws
  // Refusal.
  OwnEndpoint(fid_ep& owner, const fi_info& owner_info, bool has_settings);

  InfoPtr info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> eq;
  Owned<fid_domain> domain;
  Owned<fid_av> av;
  Owned<fid_cq> cq;
  Owned<fid_ep> ep;
};

}  // namespace sharp::prov::offload
