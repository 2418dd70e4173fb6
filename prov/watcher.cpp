#include "prov/watcher.hpp"

#include "prov/endpoint.hpp"

namespace sharp::prov {

void Watcher::add(Endpoint& endpoint) {
  if (std::ranges::count(endpoints_, &endpoint) > 0) return;
  if (fd_ != nullptr) fd_->add(endpoint.inner().wait_fd());
  endpoints_.push_back(&endpoint);
}

void Watcher::remove(Endpoint& endpoint) noexcept {
  if (std::erase(endpoints_, &endpoint) > 0 && fd_ != nullptr) {
    fd_->remove(endpoint.inner().wait_fd());
  }
}

Polled Watcher::progress() const {
  Polled polled;
  for (Endpoint* endpoint : endpoints_) polled.add(endpoint->progress());
  return polled;
}

bool Watcher::needs_polling() const {
  return std::ranges::any_of(endpoints_, &Endpoint::needs_polling);
}

Rest Watcher::prepare_to_sleep() const {
  Rest rest = Rest::deep;
  for (Endpoint* endpoint : endpoints_) rest = std::max(rest, endpoint->prepare_to_sleep());
  return rest;
}

}  // namespace sharp::prov
