#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

// Makes it safe for rxm, 1.17 to 2.6, to close a connection of verbs.
//
// rxm_close_conn frees the connection's endpoint, and only then reads the CQ until it is empty. It
// answers a message with a new receive on the freed endpoint, and a rendezvous' RMA with a send,
// and crashes. That happens in fi_close, and in any poll that learns of a peer's closing.
//
// So fi_close of the endpoint only disconnects it, and it is freed when that reading has emptied
// the CQ. Even then a device may complete a packet that it had begun on, until the QP is destroyed.
// Such a late completion is reported as canceled, which makes rxm leave the endpoint alone.
namespace sharp::prov {

// Each takes a newly opened object, and gives it functions that last until it is closed. On failure
// it closes the object and returns -FI_ENOMEM. Endpoints must be bound to a guarded CQ.
int guard_verbs_cq(fid_cq& cq) noexcept;
int guard_verbs_endpoint(fid_ep& endpoint) noexcept;

}  // namespace sharp::prov
