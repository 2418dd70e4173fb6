#pragma once

#include <cstdint>
#include <utility>

#include "base/non_movable.hpp"
#include "base/pool.hpp"

namespace sharp {

// A Pool whose objects go back by themselves when their last reference does. Unlike with
// std::shared_ptr, neither taking an object nor sharing it allocates. It is not thread-safe, and
// must outlive its references.
template <class T>
class SharedPool : NonMovable {
  struct Node {
    T object;
    Pool<Node>* pool = nullptr;
    std::uint32_t references = 0;
  };

 public:
  class Reference {
   public:
    Reference() = default;
    Reference(const Reference& other) noexcept : Reference(other.node_) {}
    Reference(Reference&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
    Reference& operator=(Reference other) noexcept {
      std::swap(node_, other.node_);
      return *this;
    }
    ~Reference() {
      if (node_ != nullptr && --node_->references == 0) node_->pool->give_back(*node_);
    }

    T& operator*() const { return node_->object; }

   private:
    friend SharedPool;

    explicit Reference(Node* node) noexcept : node_(node) {
      if (node_ != nullptr) ++node_->references;
    }

    Node* node_ = nullptr;
  };

  // The object is in the state in which its last user left it.
  Reference take() {
    Node& node = pool_.take();
    node.pool = &pool_;
    return Reference(&node);
  }

 private:
  Pool<Node> pool_;
};

}  // namespace sharp
