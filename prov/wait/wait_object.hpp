#pragma once

#include <rdma/fi_eq.h>

#include <memory>
#include <optional>

#include "prov/ownership.hpp"
#include "prov/wait/wait_fd.hpp"

namespace sharp::prov {

class WaitSet;

// What fi_cq_open and its like were asked to wait on.
class WaitObject : NonMovable {
 public:
  // Throws Declined for a kind that is not offered.
  WaitObject(fi_wait_obj kind, const char* call);
  ~WaitObject();

  // These act only under FI_WAIT_SET. Between the two calls other threads may use the owner, so it
  // must be fully constructed.
  void join_set(fid_wait* set, fid& owner);
  void leave_set() noexcept;

  fi_wait_obj kind() const { return kind_; }
  // Null unless the kind is FI_WAIT_FD or FI_WAIT_SET.
  WaitFd* fd() const { return fd_.get(); }
  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;

 private:
  fi_wait_obj kind_;
  std::unique_ptr<WaitFd> fd_;
  std::optional<Use<WaitSet>> set_;
  fid* owner_ = nullptr;
};

}  // namespace sharp::prov
