#pragma once

#include <cstddef>
#include <utility>

#include "lane/inbox.hpp"
#include "lane/verbs/rail.hpp"

namespace sharp::verbs {

struct LinkContext;
class VerbsLink;

// Reads the rails' completion queues. It tells the links and the exposures what has ended, and
// keeps the messages that have arrived. It starts nothing, so it may be called at any time.
class CompletionReader : NonMovable {
 public:
  explicit CompletionReader(LinkContext& context) : context_(&context) {}

  // Returns whether there were any.
  bool read();
  // Whether a completion may have been lost, at any time since the last call.
  bool take_failure() { return std::exchange(has_failed_, false); }
  Inbox& inbox() { return inbox_; }

 private:
  void on_completion(std::size_t rail, ReceiveQueue& receives, const ibv_wc& completion);
  void on_receive(VerbsLink& from, const ibv_wc& completion, const std::byte* buffer);
  void keep_long(VerbsLink& from, const Header& header, Bytes payload);

  LinkContext* context_;
  Inbox inbox_{kEagerLimit, ReceiveQueue::kSlotsPerBlock};
  bool has_failed_ = false;
};

}  // namespace sharp::verbs
