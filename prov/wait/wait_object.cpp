#include "prov/wait/wait_object.hpp"

#include "prov/entry.hpp"
#include "prov/wait/wait_set.hpp"

namespace sharp::prov {

WaitObject::WaitObject(fi_wait_obj kind, const char* call) : kind_(kind) {
  if (kind == FI_WAIT_FD || kind == FI_WAIT_SET) {
    fd_ = std::make_unique<WaitFd>();
  } else if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_YIELD) {
    throw Declined(FI_ENOSYS, "{}: a mutex, or a list of descriptors, cannot be the wait object",
                   call);
  }
}

WaitObject::~WaitObject() = default;

void WaitObject::join_set(fid_wait* set, fid& owner) {
  if (kind_ != FI_WAIT_SET) return;
  if (set == nullptr || !is_a<WaitSet>(&set->fid)) {
    refuse(FI_EINVAL, "FI_WAIT_SET needs a wait set of this provider");
  }
  owner_ = &owner;
  set_.emplace(object_of<WaitSet>(set))->add(owner, *fd_);
}

void WaitObject::leave_set() noexcept {
  if (set_) (*set_)->remove(*owner_, *fd_);
}

int WaitObject::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  require_argument(argument, "fi_control", "arg");
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = kind_;
  } else if (fd_) {
    *static_cast<int*>(argument) = fd_->get();
  } else {
    return -FI_ENODATA;
  }
  return 0;
}

}  // namespace sharp::prov
