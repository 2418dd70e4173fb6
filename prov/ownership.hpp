#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "base/non_movable.hpp"
#include "prov/errors.hpp"

namespace sharp::prov {

struct CloseFid {
  void operator()(auto* object) const { fi_close(&object->fid); }
};

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

// Objects of the inner provider.
template <class Handle>
using Owned = std::unique_ptr<Handle, CloseFid>;
using InfoPtr = std::unique_ptr<fi_info, FreeInfo>;

// Calls `open(args..., &handle, nullptr)`: libfabric's opening calls end with the handle to fill in
// and a context. Throws Refusal, naming `call`, if that fails.
template <class Handle, class Open, class... Args>
Owned<Handle> open_inner(const char* call, Open open, Args... args) {
  Handle* handle = nullptr;
  check_inner(open(args..., &handle, nullptr), call);
  return Owned<Handle>(handle);
}

// Base of an object that is handed out as one of libfabric's fid_* structures, which starts zeroed.
template <class Structure>
struct FabricObject : Structure {
  using Handle = Structure;

  FabricObject() : Structure{} {}
};

// Base of an object that cannot close while others use it.
class Shared : NonMovable {
 public:
  // Both names are for the error message: what the object is, and what may be using it.
  Shared(const char* kind, const char* user_kinds) : kind_(kind), user_kinds_(user_kinds) {}

  void require_unused() const {
    if (users_ > 0) {
      refuse(FI_EBUSY, "fi_close: the {} is still in use; close its {} first ({} left)", kind_,
             user_kinds_, users_.load());
    }
  }

 private:
  template <class Object>
  friend class Use;

  const char* kind_;
  const char* user_kinds_;
  std::atomic<std::size_t> users_ = 0;
};

// A pointer that keeps a Shared object open.
template <class Object>
class Use : NonMovable {
 public:
  Use() = default;
  explicit Use(Object& object) { acquire(object); }
  ~Use() {
    if (object_ != nullptr) --object_->users_;
  }

  void acquire(Object& object) {
    object_ = &object;
    ++object.users_;
  }

  Object* get() const { return object_; }
  Object* operator->() const { return object_; }
  Object& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  Object* object_ = nullptr;
};

// Serialises all calls on a domain and its objects, unless the application has promised to.
// It is recursive because the collective endpoint calls back into its owner.
class DomainLock {
 public:
  explicit DomainLock(bool needed) : needed_(needed) {}

  void lock() {
    if (!needed_ || mutex_.try_lock()) return;
    ++waiters_;
    mutex_.lock();
    --waiters_;
  }
  // A thread that takes it in a loop must pause while this is true, or it would starve the others.
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) > 0; }
  bool try_lock() { return !needed_ || mutex_.try_lock(); }
  void unlock() {
    if (needed_) mutex_.unlock();
  }

 private:
  bool needed_;
  std::atomic<std::uint32_t> waiters_ = 0;
  std::recursive_mutex mutex_;
};

}  // namespace sharp::prov
