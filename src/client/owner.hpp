#pragma once

#include <sharp/owner.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "client/client.hpp"

namespace sharp::client {

// sharp_owner_host(). Throws std::runtime_error if libsharp-engine.so cannot be loaded.
std::uint64_t find_host();

// An endpoint on the caller's own transport: see <sharp/owner.h>. It loads the libsharp-engine.so
// that was built or installed with the caller, and not libfabric. The context of each operation
// must be a Completion.
class Owner {
 public:
  // It supplies `complete`. Throws std::runtime_error.
  explicit Owner(sharp_owner transport);

  fid_ep* ep() const { return ep_.get(); }
  // What a join needs to know of this endpoint, which the transport knows by `address`.
  Name name(fi_addr_t address) const;
  // As in Client. `while_waiting` need not poll.
  std::optional<Group> join(std::span<const Name> names, Seconds timeout,
                            const std::function<void()>& while_waiting, std::string_view key) const;
  // Returns false if the endpoint is busy, and so has not been polled.
  bool poll(std::uint64_t flags) const { return poll_(ep_.get(), flags) == 0; }

 private:
  decltype(&sharp_owner_poll) poll_;
  Open<fid_ep> ep_;
};

}  // namespace sharp::client
