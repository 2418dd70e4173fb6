#pragma once

#include <vector>

#include "prov/wait/wait_fd.hpp"
#include "prov/wait/waiting.hpp"

namespace sharp::prov {

class Endpoint;

// Some endpoints of one domain that are polled, and slept on, together: those of a CQ, a counter or
// a progress thread. All of it needs the domain's lock.
class Poller {
 public:
  // `fd` is null for one that is never slept on.
  explicit Poller(WaitFd* fd) : fd_(fd) {}

  bool sleeps() const { return fd_ != nullptr; }
  // For enabled endpoints.
  void add(Endpoint& endpoint);
  void remove(Endpoint& endpoint) noexcept;

  Polled progress() const;
  bool needs_polling() const;
  // Readies their descriptors.
  SleepMode prepare_to_sleep() const;

 private:
  WaitFd* fd_;
  std::vector<Endpoint*> endpoints_;
};

}  // namespace sharp::prov
