#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "engine/proto/control_queue.hpp"

namespace sharp {

// The identities of the subgroups that were closed last. It is a ring, in which those of one bucket
// are chained from the newest back, so that adding and finding take constant time.
class ClosedSubgroups {
 public:
  void add(std::uint64_t identity) {
    std::uint64_t& newest = newest_[subgroup_id(identity) % kRemembered];
    ring_[++count_ % kRemembered] = {identity, newest};
    newest = count_;
  }

  bool contains(std::uint64_t identity) const {
    return any_of(subgroup_id(identity), [&](std::uint64_t closed) { return closed == identity; });
  }
  bool contains_id(GroupId id) const {
    return any_of(id, [&](std::uint64_t closed) { return subgroup_id(closed) == id; });
  }

 private:
  static constexpr std::uint64_t kRemembered = 1024;

  struct Entry {
    std::uint64_t identity;
    std::uint64_t earlier;  // Entries are numbered from 1.
  };

  template <class Predicate>
  bool any_of(GroupId id, Predicate matches) const {
    for (std::uint64_t number = newest_[id % kRemembered];
         number != 0 && count_ - number < kRemembered;
         number = ring_[number % kRemembered].earlier) {
      if (matches(ring_[number % kRemembered].identity)) return true;
    }
    return false;
  }

  std::array<Entry, kRemembered> ring_{};
  std::array<std::uint64_t, kRemembered> newest_{};  // By bucket.
  std::uint64_t count_ = 0;
};

// Answers the members that ask about a group which this endpoint does not have. An application
// closes a group as soon as it fails, and they need to hear the cause, and not only that it closed.
class ClosedGroups {
 public:
  // Must come before the first subgroup is made.
  void expect_subgroups() {
    if (!subgroups_) subgroups_ = std::make_unique<ClosedSubgroups>();
  }

  // Allocates nothing, since closing must not fail.
  void remember(GroupId id, std::uint64_t identity, std::unique_ptr<GroupFailure> failure) {
    if (is_subgroup(id)) {
      subgroups_->add(identity);
    } else if (auto* const old = std::ranges::find(latest_, id, &Entry::id); old != latest_.end()) {
      *old = {};  // Ids come round again.
    }
    if (failure) latest_[count_++ % kRemembered] = {id, identity, std::move(failure)};
  }

  bool has_subgroup(std::uint64_t identity) const {
    return subgroups_ && subgroups_->contains(identity);
  }
  bool has_subgroup_with_id(GroupId id) const { return subgroups_ && subgroups_->contains_id(id); }

  void answer(ControlQueue& control, const Message& message) const {
    const auto question = read_control<Question>(message);
    if (!question) return;
    const Envelope envelope = Envelope::of(message);
    const ControlQueue::Address asker{message.from, envelope.signature, question->reply_to,
                                      question->asked % kMaxMembers};
    // A group whose join has failed never learnt its identity.
    const bool is_joined = !is_subgroup(envelope.group);
    const auto* const entry = std::ranges::find_if(latest_, [&](const Entry& closed) {
      return closed.id == envelope.group && (is_joined || closed.identity == envelope.signature);
    });
    const bool has_failed = entry != latest_.end() && entry->failure;
    if (has_failed && entry->failure->covers(question->sequence)) {
      control.send(asker, entry->failure->to_wire());
      return;
    }
    const bool has_left = is_joined || has_failed || has_subgroup(envelope.signature);
    control.send(asker,
                 Answer{.sequence = question->sequence,
                        .state = has_left ? CollectiveState::left : CollectiveState::absent});
  }

 private:
  static constexpr std::size_t kRemembered = 1024;

  struct Entry {
    GroupId id = kNoGroup;
    std::uint64_t identity = 0;
    std::unique_ptr<GroupFailure> failure;
  };

  std::array<Entry, kRemembered> latest_;  // Of those that had failed.
  std::size_t count_ = 0;
  std::unique_ptr<ClosedSubgroups> subgroups_;
};

}  // namespace sharp
