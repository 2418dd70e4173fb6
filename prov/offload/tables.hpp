#pragma once

#include "prov/abi.hpp"
#include "prov/coll/collective_table.hpp"
#include "prov/endpoint/blank_tables.hpp"

// What off_sharp's two kinds of endpoint have in common.
namespace sharp::prov::offload {

template <class Object>
ssize_t submit_to(fid_ep* handle, const CollectiveCall& call) noexcept {
  return Method<&Object::submit>::template call<ssize_t>(handle, call);
}

// Sends collectives to Object::submit and cancel, and the ends of peer transfers to its complete
// and fail.
template <class Object>
void install_tables(fid_ep& endpoint, fi_peer_transfer_context& transfers) {
  set_table(endpoint.ops, [](fi_ops_ep& t) {
    t = blank_general_table();
    t.cancel = Method<&Object::cancel>::call;
  });
  static constinit fi_ops_transfer_peer callbacks{
      sizeof callbacks,
      // The last argument is an address or a pointer to one, depending on the release.
      [](fid_ep* self, fi_cq_tagged_entry* entry, auto /*source*/) {
        return Method<&Object::complete>::template call<ssize_t>(self, entry);
      },
      Method<&Object::fail>::call};
  endpoint.collective = table_instance<CollectiveTable<submit_to<Object>>::make>();
  transfers.peer_ops = &callbacks;
}

}  // namespace sharp::prov::offload
