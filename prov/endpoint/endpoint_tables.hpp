#pragma once

#include <rdma/fi_endpoint.h>

namespace sharp::prov {

// Gives an Endpoint all its tables but the fid's own.
void install_tables(fid_ep& endpoint);

}  // namespace sharp::prov
