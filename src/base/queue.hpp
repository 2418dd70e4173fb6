#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

namespace sharp {

// A first-in, first-out queue that allocates only to grow. (std::deque allocates as it moves.)
template <class T>
class Queue {
 public:
  explicit Queue(std::size_t capacity)
      : items_(std::bit_ceil(std::max<std::size_t>(capacity, 1))), mask_(items_.size() - 1) {}

  bool empty() const { return head_ == tail_; }
  std::size_t size() const { return tail_ - head_; }
  T& front() { return items_[head_ & mask_]; }
  void pop() { ++head_; }

  // The next push cannot fail.
  void reserve_one() {
    if (size() > mask_) [[unlikely]] {
      grow();
    }
  }

  // No push can fail while it holds fewer than `count`.
  void reserve(std::size_t count) {
    while (items_.size() < count) grow();
  }

  void push(const T& item) { push_unset() = item; }

  // The caller overwrites the new item, which holds an old value.
  T& push_unset() {
    reserve_one();
    return items_[tail_++ & mask_];
  }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<T> larger(2 * items_.size());
    const std::size_t count = size();
    for (std::size_t i = 0; i < count; ++i) larger[i] = items_[(head_ + i) & mask_];
    items_.swap(larger);
    mask_ = items_.size() - 1;
    head_ = 0;
    tail_ = count;
  }

  std::vector<T> items_;
  std::size_t mask_;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace sharp
