#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "lane/peer/peer_lane.hpp"
#include "prov/abi.hpp"
#include "prov/coll/multicast.hpp"
#include "prov/coll/requests.hpp"
#include "prov/ownership.hpp"

// What sharp_ops_ep.prepare hands out.
struct sharp_prepared {         // NOLINT(*-identifier-naming): it is named in C.
  const void* owner = nullptr;  // The endpoint, until it is released.
  fi_addr_t coll_addr = FI_ADDR_NOTAVAIL;
  std::uint64_t flags = 0;
  bool has_two_runs = false;  // It is not in place, and its buffers have no parts.
  sharp::PreparedCollective call;
};

namespace sharp::prov {

// The collectives of an endpoint, as a peer of it in the sense of fi_peer(3). It reaches other
// members by tagged transfers on the owner's endpoint, flagged FI_PEER_TRANSFER, and hears of their
// end through the callbacks that it puts in the transfer context. It writes its own completions to
// the owner's CQ and EQ. It has the owner's name, and shares its addresses.
class CollectiveEndpoint final : public fid_ep, Listener {
 public:
  using Handle = fid_ep;

  // What the owner shares beyond the transfer context. It must all outlive this endpoint.
  struct Owner {
    fid_peer_cq* cq;
    std::shared_ptr<DomainLock> lock;
    StableMemory* stable_memory;
    Tracer* tracer;
    PeerLane::Helper* helper = nullptr;
    // For the liveness socket, if the owner's own address is not one of IP.
    std::optional<IpAddress> liveness_host{};
  };

  // `info` must have the mode FI_PEER_TRANSFER, and the context must be whole. Both throw Refusal.
  static void check_peerage(const fi_info& info, const fi_peer_transfer_context* transfers);
  static std::unique_ptr<CollectiveEndpoint> open(const fi_info& info,
                                                  fi_peer_transfer_context* transfers, Owner owner,
                                                  Platform& platform, const Settings& settings);
  // For an owner that has no libfabric endpoint.
  CollectiveEndpoint(Owner owner, std::uint64_t name, std::unique_ptr<TaggedLane> peer_lane,
                     std::unique_ptr<Liveness> liveness, Platform& platform,
                     const Settings& settings);

  // The owner first calls announce_closing(), and then drops all of this endpoint's transfers.
  ~CollectiveEndpoint() override;
  bool announce_closing();  // As in Engine. No completion is written from then on.

  // Whether collectives without FI_COMPLETION write a completion when they succeed.
  void report_successes(bool all) { reports_every_success_ = all; }

  // The data path, in posting.cpp. All throw Refusal. submit() is for libfabric's calls, and the
  // others are as in sharp_ops_ep. The caller holds the domain's lock once, since run() and post()
  // release it while they wait.
  ssize_t submit(const CollectiveCall& call);
  int run(const CollectiveCall& call);
  sharp_prepared& prepare(const CollectiveCall& call, std::uint64_t flags);
  sharp_prepared& prepare(const sharp_collective& call, std::uint64_t flags);
  int post(const sharp_prepared& prepared, const void* input, void* output, void* context);
  void release(sharp_prepared& prepared);

  // Returns whether a collective or a join has this context.
  bool cancel(const void* context);

  // For an owner that can give the members' names. Throws Refusal.
  fid_mc& join(std::span<const MemberAddress> members, Bytes key, fid_eq& eq, void* context);
  // The same in steps, for one that has yet to learn them. Only the first throws Refusal.
  Multicast& reserve(std::span<const fi_addr_t> members, fid_eq& eq, void* context);
  void start(Multicast& multicast, std::span<const MemberAddress> members, Bytes key);
  void fail(Multicast& multicast, const Error& failure) { on_joined(&multicast, &failure); }
  // As sharp_ops_ep.subgroup. It needs no AV or EQ. Throws Refusal or Error.
  fid_mc& make_subgroup(fi_addr_t parent, const std::size_t* ranks, std::size_t count,
                        std::uint64_t key);
  void leave(Multicast& multicast);
  // Null unless it is one of this endpoint's.
  Multicast* find(fi_addr_t coll_addr) const;
  // Throws Refusal unless collectives may be called on it.
  const Multicast& joined(fi_addr_t coll_addr, const char* call) const;

  // The owner has removed this address from its AV.
  void forget(fi_addr_t address) { peer_lane_->forget(address); }

  std::uint64_t name() const { return name_; }
  // It learns from the owner's polls whether the core is crowded.
  Backoff& backoff() { return backoff_; }
  Engine& engine() { return engine_; }

 private:
  static PreparedCollective check_and_plan(const Multicast& multicast, const CollectiveCall& call,
                                           bool in_place);
  int start(Group& group, const Request& request, void* context, std::uint64_t flags);
  Multicast& add(Multicast::Addresses members, void* context, const char* call);
  Rank find_own_rank(std::span<const MemberAddress> members) const;
  void on_joined(void* context, const Error* failure) override;
  void on_finished(void* context, const Error* failure) override;

  Owner owner_;
  fid_eq* eq_ = nullptr;
  std::uint64_t name_;
  bool reports_every_success_ = true;
  bool closing_ = false;
  TaggedLane* peer_lane_;    // The engine's.
  SharedPool<Parts> parts_;  // The engine's operations refer to these.
  Engine engine_;
  Backoff backoff_;
  Spinner<DomainLock> spinner_{*owner_.lock, backoff_, engine_.takeovers()};
  std::vector<Multicast*> groups_;  // By index_of(coll_addr), with gaps.
  std::vector<std::size_t> gaps_;
  Pool<sharp_prepared> prepared_;
};

}  // namespace sharp::prov
