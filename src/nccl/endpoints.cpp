#include "nccl/endpoints.hpp"

#include <algorithm>

namespace sharp::nccl {

Endpoints::Entry& Endpoints::find_or_open(const Device& device, bool listens,
                                          const Address& remote) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.device == &device && entry.listens == listens && !entry.endpoint->has_halted() &&
           !entry.connected.contains(remote);
  });
  if (found != entries_.end()) return *found;
  return entries_.emplace_back(Entry{&device, listens, std::make_shared<Endpoint>(device)});
}

std::shared_ptr<Endpoint> Endpoints::for_listening(const Device& device) {
  const std::scoped_lock lock(mutex_);
  return find_or_open(device, true, {}).endpoint;
}

std::shared_ptr<Endpoint> Endpoints::connect(const Device& device, const Address& remote) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = find_or_open(device, false, remote);
  entry.connected.emplace(remote);
  return entry.endpoint;
}

void Endpoints::disconnect(const Endpoint& endpoint, const Address& remote) noexcept {
  const std::scoped_lock lock(mutex_);
  for (Entry& entry : entries_) {
    if (entry.endpoint.get() == &endpoint) entry.connected.erase(remote);
  }
}

void Endpoints::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

}  // namespace sharp::nccl
