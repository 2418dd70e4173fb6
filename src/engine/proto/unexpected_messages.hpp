#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/pool.hpp"
#include "engine/proto/envelope.hpp"

namespace sharp {

// A message that has come before the step that receives it.
struct UnexpectedMessage {
  Message message;
  UnexpectedMessage* next;
};

// Those of one group, in buckets by sender, since a root may hold some from each of thousands.
class UnexpectedMessages {
 public:
  UnexpectedMessages(Pool<UnexpectedMessage>& pool, Rank senders)
      : pool_(&pool), last_bucket_(std::bit_ceil(senders / kSendersPerBucket) - 1) {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    if (last_bucket_ > 0) buckets_ = std::make_unique<UnexpectedMessage*[]>(last_bucket_ + 1);
  }

  bool empty() const { return count_ == 0; }

  void add(const Message& message) {
    UnexpectedMessage*& first = bucket_of(Envelope::of(message).tag());
    first = &(pool_->take() = {message, first});
    ++count_;
  }

  bool contains(const Link& from, std::uint32_t tag) { return *find(from, tag) != nullptr; }

  bool take(const Link& from, std::uint32_t tag, Message& message) {
    UnexpectedMessage** at = find(from, tag);
    if (*at == nullptr) return false;
    message = (*at)->message;
    unlink(at);
    return true;
  }

  // `visit` gets each message, and returns true if it has taken that one over.
  template <class Visitor>
  void remove_if(Visitor visit) {
    for (std::uint32_t index = 0; count_ > 0 && index <= last_bucket_; ++index) {
      for (UnexpectedMessage** at = &bucket(index); *at != nullptr;) {
        if (visit((*at)->message)) {
          unlink(at);
        } else {
          at = &(*at)->next;
        }
      }
    }
  }

 private:
  static constexpr Rank kSendersPerBucket = 8;

  UnexpectedMessage*& bucket(std::uint32_t index) {
    return buckets_ ? buckets_[index] : only_bucket_;
  }
  // The sender's rank may be salted, and so be any number.
  UnexpectedMessage*& bucket_of(std::uint32_t tag) {
    return bucket(tag % kMaxMembers / kSendersPerBucket & last_bucket_);
  }

  UnexpectedMessage** find(const Link& from, std::uint32_t tag) {
    UnexpectedMessage** at = &bucket_of(tag);
    while (*at != nullptr &&
           (Envelope::of((*at)->message).tag() != tag || (*at)->message.from != &from)) {
      at = &(*at)->next;
    }
    return at;
  }

  void unlink(UnexpectedMessage** at) {
    pool_->give_back(*std::exchange(*at, (*at)->next));
    --count_;
  }

  Pool<UnexpectedMessage>* pool_;
  UnexpectedMessage* only_bucket_ = nullptr;       // It saves a small group an allocation.
  std::unique_ptr<UnexpectedMessage*[]> buckets_;  // NOLINT(*-avoid-c-arrays)
  std::uint32_t last_bucket_;                      // One less than a power of two.
  std::uint32_t count_ = 0;
};

}  // namespace sharp
