#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace sharp {

// Recycles objects, which keep their address and whatever state they were returned in. It
// allocates only when more are out at once than ever before. The pool owns them all, so those
// still out when it goes are freed with it.
template <class T>
class Pool {
 public:
  explicit Pool(std::size_t initial = 0) {
    while (all_.size() < initial) grow();
  }

  T& take() {
    T& object = next();
    free_.pop_back();
    return object;
  }

  // The one that take() would give. That take() cannot fail.
  T& next() {
    if (free_.empty()) [[unlikely]] {
      grow();
    }
    return *free_.back();
  }

  // Never allocates: grow() has made room for every object.
  void give_back(T& object) noexcept { free_.push_back(&object); }

  // Visits every object, out or not.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (std::size_t i = 0; i < all_.size(); ++i) visit(*all_[i]);
  }

 private:
  [[gnu::noinline]] void grow() {
    if (free_.capacity() <= all_.size()) free_.reserve(2 * all_.size() + 1);
    all_.push_back(std::make_unique_for_overwrite<T>());
    free_.push_back(all_.back().get());
  }

  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> free_;
};

}  // namespace sharp
