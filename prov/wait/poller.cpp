#include "prov/wait/poller.hpp"

#include <algorithm>

#include "prov/endpoint/endpoint.hpp"

namespace sharp::prov {

void Poller::add(Endpoint& endpoint) {
  if (std::ranges::count(endpoints_, &endpoint) > 0) return;
  if (fd_ != nullptr) fd_->add(endpoint.inner().wait_fd());
  endpoints_.push_back(&endpoint);
}

void Poller::remove(Endpoint& endpoint) noexcept {
  if (std::erase(endpoints_, &endpoint) > 0 && fd_ != nullptr) {
    fd_->remove(endpoint.inner().wait_fd());
  }
}

Polled Poller::progress() const {
  Polled polled;
  for (Endpoint* endpoint : endpoints_) polled.add(endpoint->progress());
  return polled;
}

bool Poller::needs_polling() const {
  return std::ranges::any_of(endpoints_, &Endpoint::needs_polling);
}

SleepMode Poller::prepare_to_sleep() const {
  SleepMode mode = SleepMode::blocking;
  for (Endpoint* endpoint : endpoints_) mode = std::max(mode, endpoint->prepare_to_sleep());
  return mode;
}

}  // namespace sharp::prov
