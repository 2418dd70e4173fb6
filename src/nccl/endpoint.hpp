#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/non_movable.hpp"
#include "client/client.hpp"
#include "nccl/address.hpp"
#include "nccl/control.hpp"
#include "nccl/devices.hpp"
#include "nccl/drain.hpp"

namespace sharp::nccl {

// An endpoint of the net plugin, shared by many connections. The caller must hold its mutex for
// every call on it or on its handlers.
class Endpoint : NonMovable {
 public:
  explicit Endpoint(const Device& device);
  ~Endpoint();

  std::mutex& mutex() { return mutex_; }
  const client::Client& client() const { return *client_; }
  const Address& address() const { return address_; }
  // Throws Failure once it has halted.
  fid_ep* get() const;
  fi_addr_t resolve(const Address& remote);

  // Returns the ID to which control messages for the handler are addressed.
  std::uint32_t add(ControlHandler& handler);
  void remove(std::uint32_t id) { handlers_.erase(id); }

  // Discards what still arrives for a receiver that has been removed.
  void drain(std::uint32_t receiver, std::uint32_t received, std::optional<std::uint32_t> sent) {
    handlers_[receiver] = &drains_.emplace_back(receiver, received, sent);
  }

  // Delivers completions and control messages. Throws Failure once it has halted.
  void poll();

  // Keeps the context of a control message that is still in flight when its connection closes.
  void keep(std::shared_ptr<void> contexts) { kept_.push_back(std::move(contexts)); }
  // Stops all progress for good, so that no buffer or context is touched again. It is then never
  // closed, which ofi_rxm would not survive in the middle of a message.
  void halt() { has_halted_ = true; }
  bool has_halted() const { return has_halted_; }

 private:
  struct Slot {
    client::Completion completion;
    ControlMessage control;
    bool is_posted = false;
  };

  void post(Slot& slot) const;

  std::mutex mutex_;
  std::array<Slot, 16> control_slots_;  // Must outlive the client.
  std::size_t next_slot_ = 0;
  std::list<Drain> drains_;
  std::vector<std::shared_ptr<void>> kept_;
  std::unique_ptr<client::Client> client_;
  Address address_;
  std::unordered_map<std::uint32_t, ControlHandler*> handlers_;
  std::uint32_t last_id_ = 0;
  std::atomic<bool> has_halted_ = false;
};

}  // namespace sharp::nccl
