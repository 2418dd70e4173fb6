#pragma once

#include <rdma/fi_endpoint.h>

namespace sharp::prov {

// The tables for messages, tagged messages, RMA and atomics.
void install_transfer_tables(fid_ep& endpoint);

}  // namespace sharp::prov
