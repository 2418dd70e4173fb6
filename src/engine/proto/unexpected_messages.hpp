#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/pool.hpp"
#include "engine/proto/envelope.hpp"

namespace sharp {

// A message that came before its step.
struct UnexpectedMessage {
  Message message;
  UnexpectedMessage* next;
};

// Those of one group, filed by sender, since a root may hold some from each of thousands.
class UnexpectedMessages {
 public:
  UnexpectedMessages(Pool<UnexpectedMessage>& pool, Rank senders)
      : pool_(&pool), shelves_(senders / kPerShelf + 1) {}

  bool empty() const { return count_ == 0; }

  void add(const Message& message) {
    UnexpectedMessage*& first = shelves_[Envelope::of(message).source() / kPerShelf];
    UnexpectedMessage& parcel = pool_->take();
    parcel = {message, first};
    first = &parcel;
    ++count_;
  }

  bool contains(const Link& from, std::uint32_t route) { return *find(from, route) != nullptr; }

  bool take(const Link& from, std::uint32_t route, Message& message) {
    UnexpectedMessage** at = find(from, route);
    if (*at == nullptr) return false;
    message = (*at)->message;
    unlink(at);
    return true;
  }

  // `visit` gets each message, and returns true if it has taken that one over.
  template <class Visitor>
  void sift(Visitor visit) {
    for (std::size_t shelf = 0; count_ > 0 && shelf < shelves_.size(); ++shelf) {
      for (UnexpectedMessage** at = &shelves_[shelf]; *at != nullptr;) {
        if (visit((*at)->message)) {
          unlink(at);
        } else {
          at = &(*at)->next;
        }
      }
    }
  }

 private:
  static constexpr Rank kPerShelf = 8;

  UnexpectedMessage** find(const Link& from, std::uint32_t route) {
    UnexpectedMessage** at = &shelves_[route % kMaxMembers / kPerShelf];
    while (*at != nullptr &&
           (Envelope::of((*at)->message).route() != route || (*at)->message.from != &from)) {
      at = &(*at)->next;
    }
    return at;
  }

  void unlink(UnexpectedMessage** at) {
    UnexpectedMessage& parcel = **at;
    *at = parcel.next;
    pool_->give_back(parcel);
    --count_;
  }

  Pool<UnexpectedMessage>* pool_;
  std::vector<UnexpectedMessage*> shelves_;
  std::size_t count_ = 0;
};

}  // namespace sharp
