#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "engine/proto/control_queue.hpp"

namespace sharp {

// Answers the members that ask about a group which this endpoint does not have. An application
// closes a group as soon as it fails, and they need to hear the cause, and not only that it closed.
class ClosedGroups {
 public:
  // Allocates nothing, since closing must not fail.
  void remember(GroupId id, std::unique_ptr<GroupFailure> failure) {
    auto* const old = std::ranges::find(latest_, id, &Entry::id);
    if (old != latest_.end()) *old = {};  // Ids come round again.
    if (failure) latest_[count_++ % kRemembered] = {id, std::move(failure)};
  }

  void answer(ControlQueue& control, const Message& message) const {
    const auto question = read_control<Question>(message);
    if (!question) return;
    const Envelope envelope = Envelope::of(message);
    const ControlQueue::Address asker{message.from, envelope.signature, question->reply_to,
                                      question->asked % kMaxMembers};
    const auto* const entry = std::ranges::find(latest_, envelope.group, &Entry::id);
    if (entry != latest_.end() && entry->failure && entry->failure->covers(question->sequence)) {
      control.send(asker, entry->failure->to_wire());
    } else {
      control.send(asker, Answer{.sequence = question->sequence, .state = CollectiveState::left});
    }
  }

 private:
  static constexpr std::size_t kRemembered = 1024;

  struct Entry {
    GroupId id = kNoGroup;
    std::unique_ptr<GroupFailure> failure;
  };

  std::array<Entry, kRemembered> latest_;
  std::size_t count_ = 0;
};

}  // namespace sharp
