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
#include "nccl/devices.hpp"
#include "nccl/drain.hpp"
#include "nccl/note.hpp"

namespace sharp::nccl {

// An endpoint of the net half, which many connections share. Hold its mutex for every call, and
// for all that its parties do.
class Endpoint : NonMovable {
 public:
  explicit Endpoint(const Device& device);
  ~Endpoint();

  std::mutex& mutex() { return mutex_; }
  const Address& address() const { return address_; }
  // Throws Failure once it has halted.
  fid_ep* get() const;
  fi_addr_t resolve(const Address& remote);

  // Gives the number to which notes for the party are sent.
  std::uint32_t add(Party& party);
  void remove(std::uint32_t party) { parties_.erase(party); }

  // For a receiver that has been removed.
  void drain(std::uint32_t receiver, std::uint32_t received, std::optional<std::uint32_t> sent) {
    parties_[receiver] = &drains_.emplace_back(receiver, received, sent);
  }

  // Ends the operations that have finished, and delivers notes. Throws Failure once it has halted.
  void poll();

  // Keeps the context of a note that is still on its way when its connection closes.
  void keep(std::shared_ptr<void> contexts) { kept_.push_back(std::move(contexts)); }
  // Stops all progress for good, so that no buffer or context is touched again. It is then never
  // closed, which ofi_rxm would not survive in the middle of a message.
  void halt() { has_halted_ = true; }
  bool has_halted() const { return has_halted_; }

 private:
  struct Slot {
    client::Completion arrival;
    Note note;
    bool is_posted = false;
  };

  void post(Slot& slot) const;

  std::mutex mutex_;
  std::array<Slot, 16> inbox_;  // Before the client, which writes to it until it closes.
  std::size_t next_slot_ = 0;
  std::list<Drain> drains_;
  std::vector<std::shared_ptr<void>> kept_;
  std::unique_ptr<client::Client> client_;
  Address address_;
  std::unordered_map<std::uint32_t, Party*> parties_;
  std::uint32_t last_party_ = 0;
  std::atomic<bool> has_halted_ = false;
};

}  // namespace sharp::nccl
