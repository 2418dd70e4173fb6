#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/interfaces.hpp"
#include "engine/fault/liveness_socket.hpp"

namespace sharp::prov {

// Liveness for an endpoint that has no IP address of its own, since its owner chooses the network.
//
// It listens on all of its host's addresses, and tells the other members what they are. An address
// counts only once a connection to it has been accepted, so one that leads nowhere, to a firewall
// or to another host can make no live member look lost. Nothing ever waits for those connections.
//
// A large job samples a few hosts. If each of them has answered in some subnet of this host's, the
// other hosts' addresses in that subnet count too.
class MultihomedLiveness final : public Liveness {
 public:
  // What other endpoints need to probe this one. It serves as the endpoint's name.
  struct Contact {
    IpAddress token;  // Names the Unix socket. It is the host's identity, then a random number.
    std::uint16_t port;
    std::uint16_t closed_port;
    std::uint32_t count;  // Of the addresses.
    std::array<IpAddress, 4> addresses;
    std::uint64_t nonce;  // Keeps the name unique even if no socket could be opened.
  };

  // It listens on TCP if there is a cut-off time, and `setting`, FI_SHARP_IFACE, leaves an
  // interface that is not loopback or names one. Throws Error if the setting leaves nothing at all.
  MultihomedLiveness(Platform& platform, const std::string& setting,
                     std::optional<Duration> cutoff);

  // Best first.
  const std::vector<Interface>& interfaces() const { return interfaces_; }
  const Contact& contact() const { return own_; }
  // For all the members of a join, before it starts.
  void learn(const Contact& member);

  LivenessAddress address() const override { return local_.address(); }
  std::string describe_route(const LivenessAddress& other) const override;
  void add_peer(const LivenessAddress& other) override;
  // Most trials have been answered by the end of a join, which calls this once with its own
  // address.
  void confirm_alive(const LivenessAddress& other) override {
    if (other == address()) judge_trials();
  }
  PeerState probe(const LivenessAddress& other, Time now) override;
  void tick(Time now) override;

 private:
  using HostId = std::uint64_t;

  struct Host {
    bool is_tried = false;
    std::size_t routed = 0;  // How many of the addresses tried are behind a router.
    std::vector<IpAddress> proven;
  };

  struct Trial {
    HostId host;
    IpAddress address;
    LivenessSocket::Connection connection;
    std::optional<Time> deadline{};
  };

  const Contact* find_remote(const LivenessAddress& other) const;
  bool is_near(const IpAddress& address) const;
  std::vector<IpAddress> candidates(const Contact& member) const;
  void start_trials(const Contact& member);
  void judge_trials();
  std::vector<IpAddress> inferred(const Contact& member) const;

  Platform* platform_;
  std::vector<Interface> interfaces_;
  LivenessSocket local_;
  std::optional<LivenessSocket> remote_;
  Contact own_{};

  std::map<IpAddress, Contact> members_;  // Those on other hosts, by token.
  // Empty for an address that several hosts have, such as that of a container bridge.
  std::map<IpAddress, std::optional<HostId>> holders_;
  std::map<HostId, Host> hosts_;
  std::vector<HostId> sampled_;
  std::vector<Trial> trials_;
  Time next_review_;  // Of the trials, each of which takes a system call.
};

}  // namespace sharp::prov
