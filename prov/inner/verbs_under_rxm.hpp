#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <functional>
#include <optional>

#include "base/non_movable.hpp"
#include "prov/inner/function_table.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// Works around two defects of verbs;ofi_rxm, in 1.17 to 2.6. It gives its own functions to the
// verbs domain beneath one rxm domain, and must outlive that domain.
//
// rxm asks for a CQ that serves FI_UNIVERSE_SIZE peers, 262,144 entries by default, which is more
// than Soft-RoCE and hfi1 allow. libfabric has read that variable long before, and no attribute has
// any effect. So fi_cq_open asks for less until the device agrees.
//
// rxm crashes when it closes a busy connection: see verbs_closing.hpp.
class VerbsUnderRxm : NonMovable {
 public:
  // `open` opens a domain of rxm on `fabric`.
  Owned<fid_domain> open_domain(const fi_fabric_attr& fabric,
                                const std::function<Owned<fid_domain>()>& open);

 private:
  using Table = FunctionTable<VerbsUnderRxm, fi_ops_domain>;

  static int open_verbs_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain,
                               void* context);
  static int open_cq(fid_domain* domain, fi_cq_attr* attr, fid_cq** cq, void* context);
  static int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context);

  std::optional<Table> domain_;
};

}  // namespace sharp::prov
