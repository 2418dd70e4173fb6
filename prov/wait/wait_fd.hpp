#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"

namespace sharp::prov {

// How a thread may sleep on an endpoint's descriptor. For several endpoints, the greatest applies.
enum class SleepMode : std::uint8_t {
  blocking,  // The descriptor shows all that can happen.
  timed,     // It must wake up to poll, as for shared memory.
  none,      // There is work to do now.
};

// An epoll descriptor to sleep on. It combines the descriptors that are added, an eventfd, and a
// periodic timer for what no descriptor shows. Its user provides the lock.
class WaitFd : NonMovable {
 public:
  // Throws Error.
  WaitFd();

  int get() const { return epoll_.get(); }
  // Both ignore a negative `fd`.
  void add(int fd);
  void remove(int fd) noexcept;

  bool is_ready() const { return is_ready_; }
  void set_ready(bool is_ready) noexcept;
  // Makes it ready for good, and needs no lock. Only for one that never uses set_ticking().
  void interrupt() noexcept;
  void set_ticking(bool is_ticking) noexcept;
  // The last step before sleeping. Returns what fi_trywait does.
  int arm(SleepMode mode) noexcept;

 private:
  Descriptor epoll_;
  Descriptor flag_;
  Descriptor timer_;
  bool is_ready_ = false;
  bool is_ticking_ = false;
};

}  // namespace sharp::prov
