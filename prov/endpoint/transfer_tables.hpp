#pragma once

#include <rdma/fi_endpoint.h>

namespace sharp::prov::forwarding {

// Untagged and tagged messages.
void install_message_tables(fid_ep& endpoint);
// RMA and atomics.
void install_access_tables(fid_ep& endpoint);

}  // namespace sharp::prov::forwarding
