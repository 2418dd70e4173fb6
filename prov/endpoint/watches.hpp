#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "trace/tracer.hpp"

namespace sharp::prov {

// Stands in for the context of a transfer whose end the owner has to see: the peer's, and those of
// the application's that are traced or counted.
struct Watch {
  fi_context2 scratch;  // The inner provider's, under FI_CONTEXT2.
  void* original;
  std::uint64_t flags;  // As the caller gave them.
  bool in_use;
  bool is_receive;
  bool is_counted;
  bool reports_success;
  Span record;
  Watch* next_free;
};

// The application's other contexts go through as they are, and need not be pointers, so watches are
// told from them by their address alone.
class Watches {
 public:
  Watches() { all_.reserve(kMost); }

  // Null if `spare` or fewer are left.
  Watch* take(void* original, std::uint64_t flags, std::size_t spare) {
    if (in_use_ + spare >= kMost) return nullptr;
    if (first_free_ == nullptr) first_free_ = &all_.emplace_back();
    Watch* watch = std::exchange(first_free_, first_free_->next_free);
    watch->original = original;
    watch->flags = flags;
    watch->in_use = true;
    ++in_use_;
    return watch;
  }

  // Returns the original context.
  void* retire(Watch& watch) {
    watch.in_use = false;
    watch.next_free = std::exchange(first_free_, &watch);
    --in_use_;
    return watch.original;
  }

  Watch* as_watch(void* context) const {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(all_.data());
    return offset < all_.size() * sizeof(Watch) ? static_cast<Watch*>(context) : nullptr;
  }

  // One that stands for `original`, and has all of `flags`.
  Watch* find(const void* original, std::uint64_t flags = 0) {
    const auto found = std::ranges::find_if(all_, [&](const Watch& watch) {
      return watch.in_use && watch.original == original && (watch.flags & flags) == flags;
    });
    return found == all_.end() ? nullptr : &*found;
  }

 private:
  static constexpr std::size_t kMost = std::size_t{1} << 17;  // Address space, not memory.

  std::vector<Watch> all_;  // Never reallocated.
  Watch* first_free_ = nullptr;
  std::size_t in_use_ = 0;
};

}  // namespace sharp::prov
