#pragma once

#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "prov/coll/collective_endpoint.hpp"
#include "prov/entry.hpp"
#include "prov/wait/progress_thread.hpp"
#include "prov/wait/waiting.hpp"

namespace sharp::prov {

// An endpoint that owns a collective endpoint, and offers sharp_ops_ep. A subclass carries the
// peer's transfers: on an inner provider (Endpoint), or on the caller's own (TransportEndpoint).
//
// All subclasses share one table of fi_ops, so that one comparison recognises a handle.
class OwnerEndpoint : public FabricObject<fid_ep> {
 public:
  OwnerEndpoint(const OwnerEndpoint&) = delete;
  OwnerEndpoint& operator=(const OwnerEndpoint&) = delete;
  virtual ~OwnerEndpoint() = default;
  DomainLock& mutex() const { return *lock_; }

  static int close_handle(::fid* handle);
  virtual int bind(::fid* /*object*/, std::uint64_t /*flags*/) { return -FI_ENOSYS; }
  virtual int control(int /*command*/, void* /*argument*/) { return -FI_ENOSYS; }
  static int open_ops(::fid* endpoint, const char* name, std::uint64_t flags, void** table,
                      void* context);

  // Adds the inner provider and its interface, if there is one.
  virtual void describe_inner(Findings& /*findings*/) const {}

  Tracer& tracer() { return tracer_; }
  ssize_t submit(const CollectiveCall& call);
  int run(const CollectiveCall& call);
  int post(const sharp_prepared& prepared, const void* input, void* output, void* context);
  // Throws Refusal.
  CollectiveEndpoint& collectives(const char* call) {
    if (!peer_) refuse_collective(call);
    return *peer_;
  }

 protected:
  // `thread` is null under manual progress.
  OwnerEndpoint(std::shared_ptr<DomainLock> lock, ProgressThread* thread, const TraceOptions& trace,
                std::uint64_t caps, void* context);

  // Shared, since a group may be closed after its endpoint.
  const std::shared_ptr<DomainLock>& shared_lock() const { return lock_; }
  bool has_collectives() const { return (caps_ & FI_COLLECTIVE) != 0; }
  void record_opening(std::string_view description, std::uint64_t name);
  // Whether some milliseconds have passed since this last returned true. Counting polls is not
  // enough for an application that polls rarely.
  bool is_overdue();
  bool is_wait_overdue() { return waiting_ && is_overdue(); }
  // The part of a poll that follows that of the transport, which `has_moved` or not.
  Polled advance_collectives(bool overdue, bool has_moved);

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  ProgressThread* thread_;
  std::unique_ptr<CollectiveEndpoint> peer_;  // A subclass resets it before its own members go.
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  // The last call before the destructor. Both run under the lock.
  virtual void announce_closing() = 0;
  void leave_to_thread(std::size_t count) const;
  [[noreturn]] void refuse_collective(const char* call) const;

  std::shared_ptr<DomainLock> lock_;
  std::uint64_t caps_;
  Tracer tracer_;
  Span record_;
  std::uint64_t clock_ = 0;
  bool waiting_ = false;  // The last poll was fruitless.
};

}  // namespace sharp::prov
