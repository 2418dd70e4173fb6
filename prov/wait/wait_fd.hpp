#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"

namespace sharp::prov {

// Whether a thread may sleep on an endpoint's descriptor, from the best answer to the worst.
enum class Rest : std::uint8_t {
  deep,   // The descriptor shows all that can happen.
  light,  // Something needs polling, such as shared memory.
  none,   // There is work to do now.
};

// A descriptor to sleep on, which stands for several: others' that are added, a flag, and a timer
// for what no descriptor shows. Its user provides the lock.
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

}  // namespace sharp::prov
