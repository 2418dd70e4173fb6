#pragma once

#include <rdma/fabric.h>

#include <string>

namespace sharp::prov {

// Enables an endpoint of verbs;ofi_rxm, on the device of that name, after fi_enable has failed.
// Returns what fi_enable does.
//
// rxm asks verbs for a CQ that serves FI_UNIVERSE_SIZE peers, 262,144 entries by default, which is
// more than Soft-RoCE and hfi1 allow. libfabric has read that variable long before, and no
// attribute has any effect. So for the length of this call, and on this thread only, the
// fi_cq_open of verbs domains asks for less until the device agrees.
int enable_with_smaller_cq(fid_ep& endpoint, const std::string& device);

}  // namespace sharp::prov
