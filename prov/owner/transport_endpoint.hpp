#pragma once

#include <sharp/owner.h>

#include <cstdint>
#include <span>

#include "prov/endpoint/owner_endpoint.hpp"
#include "prov/owner/multihomed_liveness.hpp"
#include "prov/owner/transport_lane.hpp"

namespace sharp::prov {

// The endpoint of <sharp/owner.h>. It stands in for the CQ and the EQ that the collective endpoint
// writes to, and passes each entry straight on to the owner.
class TransportEndpoint final : public OwnerEndpoint {
 public:
  // Throws Error.
  TransportEndpoint(const sharp_owner& owner, const Settings& settings);
  ~TransportEndpoint() override { peer_.reset(); }

  // These need the lock.
  ssize_t cancel(void* context) { return peer_->cancel(context) ? 0 : -FI_ENOENT; }
  int get_name(void* name, std::size_t* size) const;
  fid_mc& join(std::span<const sharp_member> members, Bytes key, void* context);

  // It takes the lock itself, so as not to hold it while it yields.
  int poll(std::uint64_t flags);

 private:
  template <class Handle>
  struct Outlet : FabricObject<Handle> {
    const sharp_owner* owner = nullptr;
  };

  void announce_closing() override { peer_->announce_closing(); }
  void install_tables();

  sharp_owner owner_;
  StableMemory stable_memory_;
  Outlet<fid_peer_cq> cq_;
  Outlet<fid_eq> eq_;
  MultihomedLiveness* liveness_ = nullptr;  // The engine owns these two.
  TransportLane* lane_ = nullptr;
  std::uint32_t polls_ = 0;
};

}  // namespace sharp::prov
