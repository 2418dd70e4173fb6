#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "nccl/endpoint.hpp"

namespace sharp::nccl {

// The endpoints of the net plugin. Each device has one that listens and receives, and some that
// send.
//
// Connections to one remote address each get an endpoint of their own, and so a socket or queue
// pair of their own: NCCL opens several in order to use more of the network, and one that waits for
// its receiver must not hold up the others. Connections to different addresses share.
class Endpoints {
 public:
  std::shared_ptr<Endpoint> for_listening(const Device& device);

  // Returns an endpoint that has no connection to that address, opening one if needed. It counts as
  // connected to the address until disconnect().
  std::shared_ptr<Endpoint> connect(const Device& device, const Address& remote);
  void disconnect(const Endpoint& endpoint, const Address& remote) noexcept;

  // Each endpoint then closes with its last connection.
  void clear();

 private:
  struct Entry {
    const Device* device;
    bool listens;
    std::shared_ptr<Endpoint> endpoint;
    std::set<Address> connected{};
  };

  Entry& find_or_open(const Device& device, bool listens, const Address& remote);

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace sharp::nccl
