#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/pool.hpp"
#include "engine/envelope.hpp"

namespace sharp {

// A message that came before its step.
struct Parcel {
  Message message;
  Parcel* next;
};

// Those of one group, filed by sender, since a root may hold some from each of thousands.
class Parcels {
 public:
  Parcels(Pool<Parcel>& pool, Rank senders) : pool_(&pool), shelves_(senders / kPerShelf + 1) {}

  bool empty() const { return count_ == 0; }

  void add(const Message& message) {
    Parcel*& first = shelves_[Envelope::of(message).source() / kPerShelf];
    Parcel& parcel = pool_->take();
    parcel = {message, first};
    first = &parcel;
    ++count_;
  }

  bool contains(const Link& from, std::uint32_t route) { return *find(from, route) != nullptr; }

  bool take(const Link& from, std::uint32_t route, Message& message) {
    Parcel** at = find(from, route);
    if (*at == nullptr) return false;
    message = (*at)->message;
    unlink(at);
    return true;
  }

  // `visit` gets each message, and returns true if it has taken that one over.
  template <class Visitor>
  void sift(Visitor visit) {
    for (std::size_t shelf = 0; count_ > 0 && shelf < shelves_.size(); ++shelf) {
      for (Parcel** at = &shelves_[shelf]; *at != nullptr;) {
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

  Parcel** find(const Link& from, std::uint32_t route) {
    Parcel** at = &shelves_[route % kMaxMembers / kPerShelf];
    while (*at != nullptr &&
           (Envelope::of((*at)->message).route() != route || (*at)->message.from != &from)) {
      at = &(*at)->next;
    }
    return at;
  }

  void unlink(Parcel** at) {
    Parcel& parcel = **at;
    *at = parcel.next;
    pool_->give_back(parcel);
    --count_;
  }

  Pool<Parcel>* pool_;
  std::vector<Parcel*> shelves_;
  std::size_t count_ = 0;
};

}  // namespace sharp
