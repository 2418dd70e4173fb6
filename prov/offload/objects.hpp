#pragma once

#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/settings.hpp"
#include "lane/stable_memory.hpp"
#include "prov/abi.hpp"
#include "prov/ownership.hpp"

// off_sharp's fabric, domain, AV, AV sets, CQ and EQ. They only stand for the owner's, as
// fi_peer(3) has it.
namespace sharp::prov::offload {

int open_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context);

class PeerEndpoint;

struct PeerFabric : FabricObject<fid_fabric>, Shared {
  PeerFabric() : Shared("fabric", "domains and EQs") {}
  int open_domain(fi_info* info, fid_domain** domain, std::uint64_t flags, void* context);
  int open_eq(fi_eq_attr* attr, fid_eq** eq, void* context);
};

struct PeerDomain : FabricObject<fid_domain>, Shared {
  PeerDomain(PeerFabric& of, bool owner_is_rxm);
  int open_av(fi_av_attr* attr, fid_av** av, void* context);
  int open_cq(fi_cq_attr* attr, fid_cq** cq, void* context);
  int open_endpoint(fi_info* info, fid_ep** ep, void* context);
  int query(fi_collective_op coll, fi_collective_attr* attr, std::uint64_t flags) const;

  Use<PeerFabric> fabric;
  Settings settings;
  // Nothing says how the owner's threads behave.
  std::shared_ptr<DomainLock> lock = std::make_shared<DomainLock>(true);
  StableMemory stable_memory;
  bool is_under_rxm;
  std::atomic<const fi_ops_cq_owner*> rxm_cq_ops = nullptr;  // For rxm::peer_of.
};

struct PeerAv : FabricObject<fid_av>, Shared {
  PeerAv(PeerDomain& of, fid_peer_av& owners);
  int open_set(fi_av_set_attr* attr, fid_av_set** set, void* context);

  Use<PeerDomain> domain;
  fid_peer_av* owner;
};

struct PeerAvSet : FabricObject<fid_av_set>, NonMovable {
  PeerAvSet(PeerAv& of, fid_peer_av_set& owners, const fi_av_set_attr& attr);
  // As they are now.
  std::vector<fi_addr_t> members() const;

  Use<PeerAv> av;
  fid_peer_av_set* owner;
  std::vector<std::byte> key;
};

struct PeerCq : FabricObject<fid_cq>, Shared {
  PeerCq(PeerDomain& of, fid_peer_cq& owners);
  // Only makes progress. The completions go to the owner.
  ssize_t read(void* buffer, std::size_t count);

  Use<PeerDomain> domain;
  fid_peer_cq* owner;
  std::vector<PeerEndpoint*> endpoints;
};

struct PeerEq : FabricObject<fid_eq>, Shared {
  PeerEq(PeerFabric& of, fid_eq& owners);

  Use<PeerFabric> fabric;
  fid_eq* owner;
};

}  // namespace sharp::prov::offload
