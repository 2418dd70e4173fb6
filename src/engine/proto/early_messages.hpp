#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/proto/matcher.hpp"

namespace sharp {

// The messages for subgroups that this endpoint has not made yet. Flow control bounds those of each
// subgroup, as it does once the subgroup exists.
//
// A data message does not have the whole identity of its subgroup, so one that is late for a closed
// subgroup may look like one that is early for another. Such a message is kept too, but only until
// its sender asks about the closed subgroup, or until there are too many of its kind.
class EarlyMessages : NonMovable {
 public:
  ~EarlyMessages() {
    discard_if([](const Held& /*held*/) { return true; });
  }

  // Takes the message over, unless it throws std::bad_alloc.
  void add(const Message& message, bool may_be_stale) {
    if (may_be_stale && doubtful_ == kMostDoubtful) {
      discard_if([](const Held& held) { return held.may_be_stale; });
    }
    held_[Envelope::of(message).group].push_back({message, may_be_stale});
    ++message.from->users;
    doubtful_ += may_be_stale ? 1U : 0U;
  }

  // Hands those with this id to the sink, which may add them again.
  void redeliver(GroupId id, MessageSink& sink) {
    if (held_.empty()) return;
    if (const auto node = held_.extract(id)) {
      for (Held& held : node.mapped()) sink.deliver(forget(held));
    }
  }

  // Drops what the sender of this control message has sent in the subgroup that it is about.
  void discard_those_before(const Message& control) {
    const Envelope about = Envelope::of(control);
    const Rank source = about.source() ^ salt_of(about.signature);
    discard_if([&](const Held& held) {
      const Envelope envelope = Envelope::of(held.message);
      return envelope.group == about.group && envelope.source() == source;
    });
  }

  // Gives the lanes their slots back, and keeps copies.
  void detach() {
    for (auto& [id, messages] : held_) {
      for (Held& held : messages) held.message.detach();
    }
  }

 private:
  static constexpr std::size_t kMostDoubtful = 1024;

  struct Held {
    Message message;
    bool may_be_stale;
  };

  Message& forget(Held& held) {
    --held.message.from->users;
    doubtful_ -= held.may_be_stale ? 1U : 0U;
    return held.message;
  }

  template <class Predicate>
  void discard_if(Predicate is_unwanted) {
    for (auto entry = held_.begin(); entry != held_.end();) {
      std::erase_if(entry->second, [&](Held& held) {
        if (!is_unwanted(held)) return false;
        discard(forget(held));
        return true;
      });
      entry = entry->second.empty() ? held_.erase(entry) : std::next(entry);
    }
  }

  std::unordered_map<GroupId, std::vector<Held>> held_;
  std::size_t doubtful_ = 0;  // How many may be stale.
};

}  // namespace sharp
