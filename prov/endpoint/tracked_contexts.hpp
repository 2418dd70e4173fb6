#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "trace/tracer.hpp"

namespace sharp::prov {

// Replaces the context of a transfer whose completion the owner has to see: the collective
// endpoint's, and those of the application's that are traced or counted.
struct TrackedContext {
  fi_context2 scratch;  // The inner provider's, under FI_CONTEXT2.
  void* original;
  std::uint64_t flags;  // As the caller gave them.
  bool in_use;
  bool is_receive;
  bool is_counted;
  bool reports_success;
  Span record;
  TrackedContext* next_free;
};

// The application's other contexts pass through unchanged, and need not be pointers, so a tracked
// context is recognised by its address alone.
class TrackedContexts {
 public:
  TrackedContexts() { all_.reserve(kMost); }

  // Null if `spare` or fewer are left.
  TrackedContext* take(void* original, std::uint64_t flags, std::size_t spare) {
    if (in_use_ + spare >= kMost) return nullptr;
    if (first_free_ == nullptr) first_free_ = &all_.emplace_back();
    TrackedContext* tracked = std::exchange(first_free_, first_free_->next_free);
    tracked->original = original;
    tracked->flags = flags;
    tracked->in_use = true;
    ++in_use_;
    return tracked;
  }

  // Returns the original context.
  void* retire(TrackedContext& tracked) {
    tracked.in_use = false;
    tracked.next_free = std::exchange(first_free_, &tracked);
    --in_use_;
    return tracked.original;
  }

  TrackedContext* as_tracked(void* context) const {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(all_.data());
    return offset < all_.size() * sizeof(TrackedContext) ? static_cast<TrackedContext*>(context)
                                                         : nullptr;
  }

  // One that stands for `original`, and has all of `flags`.
  TrackedContext* find(const void* original, std::uint64_t flags = 0) {
    const auto found = std::ranges::find_if(all_, [&](const TrackedContext& tracked) {
      return tracked.in_use && tracked.original == original && (tracked.flags & flags) == flags;
    });
    return found == all_.end() ? nullptr : &*found;
  }

 private:
  static constexpr std::size_t kMost = std::size_t{1} << 17;  // Address space, not memory.

  std::vector<TrackedContext> all_;  // Never reallocated.
  TrackedContext* first_free_ = nullptr;
  std::size_t in_use_ = 0;
};

}  // namespace sharp::prov
