#pragma once

#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "prov/endpoint/tracked_contexts.hpp"
#include "prov/objects/av.hpp"
#include "prov/objects/cq.hpp"
#include "trace/tracer.hpp"

namespace sharp::prov {

class Counter;

// What one of the application's calls asks for.
struct Transfer {
  Kind kind;
  Direction direction;  // RMA and atomics count as sends.
  fi_addr_t peer;
  std::size_t bytes;
  std::uint64_t key = 0;  // Or the tag.
  std::uint64_t remote_address = 0;

  bool is_message() const { return kind == Kind::active_message || kind == Kind::tagged; }
};

// What an endpoint has bound for one direction.
struct Side {
  Use<CompletionQueue> cq;
  bool selective = false;
  Counter* counter = nullptr;  // Of messages.
  std::uint64_t op_flags = 0;

  bool is_bound() const { return cq || counter != nullptr; }
  bool reports_success(std::uint64_t flags) const {
    return cq && (!selective || (flags & FI_COMPLETION) != 0);
  }
};

// Follows the application's own transfers from posting to completion. Most need nothing but the
// right CQ. Those that are traced or counted get a TrackedContext: an inner counter would not do
// for messages, since it would count the collective endpoint's too.
class PointToPoint : NonMovable {
 public:
  PointToPoint(Tracer& tracer, TrackedContexts& contexts)
      : tracer_(&tracer), contexts_(&contexts) {}

  Side& side(Direction direction) { return direction == Direction::send ? transmit_ : receive_; }
  void set_addresses(AddressVector& av) { av_ = &av; }

  // `call(context, flags)` hands the transfer to the inner provider.
  template <class Call>
  ssize_t post(const Transfer& transfer, void* context, std::uint64_t flags, Call call) {
    if (!needs_tracking(transfer)) [[likely]] {
      return call(context, flags);
    }
    TrackedContext* tracked = track(transfer, context, flags);
    if (tracked == nullptr && is_counted(transfer)) return -FI_EAGAIN;
    const std::uint64_t time = tracer_->now();
    const ssize_t result =
        tracked != nullptr ? call(tracked, flags | FI_COMPLETION) : call(context, flags);
    if (result == 0) {
      posted(transfer, flags, time, tracked);
    } else if (tracked != nullptr && !is_claim(flags)) {
      contexts_->retire(*tracked);
    }
    return result;
  }

  // For the calls that have no context and give no completion.
  template <class Call>
  ssize_t inject(const Transfer& transfer, Call call) {
    if (!needs_tracking(transfer)) [[likely]] {
      return call();
    }
    const std::uint64_t time = tracer_->now();
    const ssize_t result = call();
    if (result == 0) posted(transfer, FI_INJECT, time, nullptr);
    return result;
  }

  // `tracked` is null for a transfer that has none.
  void complete(fi_cq_tagged_entry& entry, fi_addr_t source, TrackedContext* tracked);
  void fail(fi_cq_err_entry& entry, std::string text, TrackedContext* tracked);

 private:
  // The receive that follows a peek with FI_CLAIM. It must bring the same context.
  static bool is_claim(std::uint64_t flags) { return (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM; }

  bool is_counted(const Transfer& transfer) {
    return transfer.is_message() && side(transfer.direction).counter != nullptr;
  }
  bool needs_tracking(const Transfer& transfer) { return tracer_->is_on() || is_counted(transfer); }
  TrackedContext* track(const Transfer& transfer, void* context, std::uint64_t flags);
  void posted(const Transfer& transfer, std::uint64_t flags, std::uint64_t time,
              TrackedContext* tracked);
  void record_end(TrackedContext& tracked, const fi_cq_tagged_entry& entry, fi_addr_t source,
                  bool is_last);
  Side& side_of(std::uint64_t completion_flags, const TrackedContext* tracked);

  Tracer* tracer_;
  TrackedContexts* contexts_;
  AddressVector* av_ = nullptr;
  Side transmit_;
  Side receive_;
};

}  // namespace sharp::prov
