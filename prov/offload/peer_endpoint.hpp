#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "base/backoff.hpp"
#include "prov/coll/collective_endpoint.hpp"
#include "prov/offload/address_exchange.hpp"
#include "prov/offload/objects.hpp"
#include "prov/wait/waiting.hpp"

namespace sharp::prov::offload {

// The collective endpoint, as an owner that follows fi_peer(3) opens, binds and drives it. The
// owner must drop its transfers, as by closing its own endpoint, before it closes this one.
class PeerEndpoint : public FabricObject<fid_ep>, NonMovable {
 public:
  PeerEndpoint(PeerDomain& domain, const fi_info& info, fi_peer_transfer_context& transfers);
  ~PeerEndpoint();
  DomainLock& mutex() const { return *domain_->lock; }

  int bind(::fid* object, std::uint64_t flags);
  int control(int command, void* argument);
  int join(const void* address, std::uint64_t flags, fid_mc** mc, void* context);
  ssize_t submit(const CollectiveCall& call);
  ssize_t cancel(void* context);
  ssize_t complete(fi_cq_tagged_entry* entry);
  ssize_t fail(fi_cq_err_entry* entry);

  // Under the lock.
  Polled progress();

 private:
  // One that waits to learn its members' names.
  struct WaitingJoin {
    fi_addr_t coll_addr;
    std::vector<fi_addr_t> addresses;
    std::vector<std::byte> key;
    std::vector<MemberAddress> members{};
  };

  CollectiveEndpoint& collectives(const char* call);
  bool try_to_start(WaitingJoin& join);

  Use<PeerDomain> domain_;
  InfoPtr info_;
  InfoPtr owner_info_;
  fi_peer_transfer_context transfers_;  // The collective endpoint's own.
  Use<PeerAv> av_;
  Use<PeerCq> cq_;
  Use<PeerEq> eq_;
  bool is_selective_ = false;
  fi_addr_t own_address_ = FI_ADDR_NOTAVAIL;

  Tracer tracer_;
  Span record_;
  Backoff backoff_;
  std::uint64_t clock_ = 0;
  std::optional<AddressExchange> address_exchange_;
  std::list<WaitingJoin> joins_;
  std::unique_ptr<CollectiveEndpoint> collectives_;
};

}  // namespace sharp::prov::offload
