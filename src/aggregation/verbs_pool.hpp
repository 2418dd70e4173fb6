#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "aggregation/connection.hpp"
#include "base/platform.hpp"
#include "base/status.hpp"
#include "lane/lane.hpp"

namespace sharp::aggregation {

// A verbs lane for one session of an aggregator, or for one Uplinks of a host. It has protection
// domains and queues of its own, so no key that it gives out opens another job's memory, and
// nothing can land once it is destroyed. One thread at a time may use it and its VerbsConnections,
// and it must outlive them. They poll it.
class VerbsPool : NonMovable {
 public:
  // What it points to must outlive the pool, and be used by no other thread at the same time.
  struct Surroundings {
    Platform* platform;
    Tracer* tracer;
    StableMemory* stable;
    // With `cache_bytes` zero it starts no memory monitor, and copies what is not StableMemory.
    verbs::Options options{};
    // How long transfers may stand still while both ends are polling.
    Duration timeout = std::chrono::seconds(5);
    // Tests open the lane on simulated devices.
    std::function<std::unique_ptr<Lane>(const LaneEnvironment&)> open{};
  };

  // The set-up link to one peer, which turns the lane's handshakes into frames. The lane points to
  // it for as long as it lives, and so may outlive `connection`.
  class SetupLink final : public Link {
   public:
    SetupLink() : Link(LaneKind::peer) {}
    Status send(const Header& header, Bytes payload, SendHint hint,
                Completion& completion) override;

    Connection* connection = nullptr;  // Null once it has ended.
    std::optional<Error> failure;      // Of that connection. The lane must not see it thrown.
    std::uint64_t peer_address = 0;    // Of the peer's lane, once that is known.
  };

  // At least the bytes that a pool pins for itself, on a host with the most ports.
  static std::size_t memory_for(std::size_t peers);

  // It keeps a connection to each of `peers`, if the device allows so many. Throws Error with the
  // reason, as in a build without verbs or on a host without an active port.
  VerbsPool(const Surroundings& surroundings, std::size_t peers);

  // Of the ports that it uses, a second.
  std::uint32_t megabits() const { return lane_->speed().endpoint_megabits; }
  Lane& lane() const { return *lane_; }

  // The rest is for VerbsConnection.
  Platform& platform() const { return *platform_; }
  Duration timeout() const { return timeout_; }
  SetupLink& add_setup_link() { return setup_links_.emplace_back(); }
  // Throws Error if the address is taken, or on another kind of network.
  Link& link(SetupLink& setup, std::uint64_t peer_address);
  // Advances the transfers of all its connections. Throws Error.
  void poll();

 private:
  Platform* platform_;
  Duration timeout_;
  std::deque<SetupLink> setup_links_;
  std::unique_ptr<Lane> lane_;
};

}  // namespace sharp::aggregation
