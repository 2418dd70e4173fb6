#pragma once

#include <rdma/fi_endpoint.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "base/status.hpp"

namespace sharp::prov::offload {

// Learns the names behind an owner's addresses, for which a peer AV has no call. Two endpoints that
// are to be in a group send each other their names, once. A directed receive identifies the sender.
class AddressExchange : NonMovable {
 public:
  AddressExchange(fid_ep& owner, std::uint64_t own_name) : owner_(&owner), own_name_(own_name) {}

  void start(fi_addr_t address);
  // Posts what the owner has not yet taken.
  void progress();
  // False if the transfer is not one of these.
  bool complete(void* context, Status status);
  // Empty until the exchange has finished. Throws Error if it has failed.
  std::optional<std::uint64_t> name_at(fi_addr_t address) const;

 private:
  enum class Stage : std::uint8_t { to_post, posted, done, failed };

  struct Message : fi_context2 {
    Stage stage = Stage::to_post;
  };

  struct Peer {
    Message send{};
    Message receive{};
    std::uint64_t name = 0;
  };

  void post(fi_addr_t address, Message& transfer, std::uint64_t& name, bool is_send);

  fid_ep* owner_;
  std::uint64_t own_name_;
  std::map<fi_addr_t, Peer> peers_;
  std::vector<fi_addr_t> unposted_;
  std::map<void*, Message*> posted_;
};

}  // namespace sharp::prov::offload
