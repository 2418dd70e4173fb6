#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "base/pinned.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// Whether a thread may sleep on an endpoint's descriptor, from the best answer to the worst.
enum class Rest : std::uint8_t {
  deep,   // The descriptor shows all that can happen.
  light,  // Something needs polling, such as shared memory.
  none,   // There is work to do now.
};

// A descriptor to sleep on, which stands for several: others' that are added, a flag, and a timer
// for what no descriptor shows. Its user provides the lock.
class WaitFd : Pinned {
 public:
  // Throws Error.
  WaitFd();

  int get() const { return epoll_.get(); }
  // Both pass over a negative one.
  void add(int fd);
  void remove(int fd) noexcept;

  bool is_ready() const { return is_ready_; }
  void set_ready(bool is_ready) noexcept;
  // For one that never ticks: makes it ready for good, and needs no lock.
  void interrupt() noexcept;
  void set_ticking(bool is_ticking) noexcept;
  // The last step before sleeping. Returns what fi_trywait does.
  int settle(Rest rest) noexcept;

 private:
  Descriptor epoll_;
  Descriptor flag_;
  Descriptor timer_;
  bool is_ready_ = false;
  bool is_ticking_ = false;
};

class WaitSet;

// What fi_cq_open and its like were asked to wait on.
class WaitObject : Pinned {
 public:
  // Throws Declined for a kind that is not offered.
  WaitObject(fi_wait_obj kind, const char* call);
  ~WaitObject();

  // Under FI_WAIT_SET. Other threads may then use the owner, so it must be whole in between.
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
