#pragma once

#include <rdma/fi_endpoint.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/backoff.hpp"
#include "prov/av.hpp"
#include "prov/collective_endpoint.hpp"
#include "prov/cq.hpp"
#include "prov/eq.hpp"
#include "prov/inner_endpoint.hpp"

namespace sharp::prov {

// The application's endpoint, and the owner of the collective endpoint. Point-to-point calls go to
// the inner provider (endpoint_tables.cpp), and collective ones to the peer.
class Endpoint : public fid_ep, Pinned {
 public:
  using Handle = fid_ep;

  Endpoint(Domain& domain, const fi_info* info, void* context);
  ~Endpoint();
  static fi_ops* fid_ops();
  DomainLock& mutex() const { return *lock_; }

  int close();
  int bind(::fid* object, std::uint64_t flags);
  int control(int command, void* argument);
  int open_ops(const char* name, std::uint64_t flags, void** table, void* context);
  int join(const void* address, std::uint64_t flags, fid_mc** mc, void* context);

  // For the queues, which hold the lock.
  Polled progress();
  // Safe without it.
  bool is_joining() const { return joining_.load(std::memory_order_acquire); }

  void forget(fi_addr_t address);

  InnerEndpoint& inner() { return inner_; }
  // For a transfer of the application's in this direction. Throws Refusal.
  fid_ep* begin_transfer(std::uint64_t direction);
  // The tag bits that the application may not use.
  std::uint64_t reserved_tag_bits() const;
  // Throws Refusal.
  CollectiveEndpoint& collectives(const char* call) {
    if (!peer_) refuse_collective(call);
    return *peer_;
  }

 private:
  void bind_cq(CompletionQueue& cq, std::uint64_t flags);
  void enable();
  int get_op_flags(std::uint64_t* flags) const;
  void linger();
  bool should_poll_inner();
  bool is_overdue();
  [[noreturn]] void refuse_collective(const char* call) const;

  Use<Domain> domain_;
  DomainLock* lock_;
  InfoPtr info_;
  Use<AddressVector> av_;
  Use<CompletionQueue> transmit_cq_;
  Use<CompletionQueue> receive_cq_;
  Use<EventQueue> eq_;
  std::uint64_t transmit_flags_ = 0;
  std::uint64_t receive_flags_ = 0;

  InnerEndpoint inner_;
  InnerEndpoint::Outlets outlets_;
  std::unique_ptr<CollectiveEndpoint> peer_;  // Once enabled, with FI_COLLECTIVE.
  bool enabled_ = false;

  Backoff backoff_;
  std::uint32_t polls_ = 0;
  std::uint64_t clock_ = 0;
  bool waiting_ = false;             // The last poll was fruitless.
  bool has_point_to_point_ = false;  // The application has posted some.
  std::atomic<bool> joining_ = false;
};

}  // namespace sharp::prov
