#pragma once

#include <array>
#include <memory>
#include <new>
#include <utility>

#include "mpi/prepared_call.hpp"

namespace sharp::mpi {

// The latest few calls of each function on one communicator. Programs repeat their calls, and
// reading the arguments afresh takes longer than a short collective.
class CallCache {
 public:
  using Entry = std::shared_ptr<PreparedCall>;  // A request may share it.

  [[gnu::always_inline]] PreparedCall* latest(Function function) const {
    return lists_ ? (*lists_)[list_of(function)].get() : nullptr;
  }

  // Removes an entry. If `matches` is then true, it has been bound to the call. Otherwise it is new
  // or the oldest, and has yet to be read.
  Entry take(const Call& call, bool& matches) {
    matches = false;
    std::size_t depth = 0;
    for (Entry* at = lists_ ? &(*lists_)[list_of(call.function)] : nullptr; at != nullptr && *at;
         at = &(*at)->older) {
      const bool is_idle = !(*at)->is_retained();
      matches = is_idle && (*at)->rebind(call);
      if (!matches && ++depth < kCallsPerFunction) continue;
      Entry entry = std::exchange(*at, std::move((*at)->older));
      if (is_idle) return entry;
      break;
    }
    return std::make_shared<PreparedCall>();
  }

  void put(Entry entry) noexcept {
    // Many communicators are used only once.
    if (!std::exchange(has_been_used_, true) || !entry->is_worth_keeping()) return;
    if (!lists_) lists_.reset(new (std::nothrow) Lists());
    if (!lists_) return;
    Entry& first = (*lists_)[list_of(entry->function())];
    entry->older = std::move(first);
    first = std::move(entry);
  }

 private:
  static constexpr std::size_t kCallsPerFunction = 6;

  // Persistent calls are not cached.
  using Lists = std::array<Entry, 2 * kOffloadedKinds>;
  static constexpr std::size_t list_of(Function function) {
    return 2 * index(function.kind) + (function.form == Form::blocking ? 0 : 1);
  }

  std::unique_ptr<Lists> lists_;
  bool has_been_used_ = false;
};

}  // namespace sharp::mpi
