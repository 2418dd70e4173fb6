#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"
#include "base/uninherited.hpp"
#include "engine/fault/liveness.hpp"

namespace sharp {

// Each endpoint listens on a socket that never carries data. Its kernel takes connections while it
// is open, even if its process is stopped, and refuses them afterwards. A prober keeps its
// connection, with keep-alives, and makes another whenever that ends.
//
// A listener whose backlog is full ignores connections, as a host that is cut off would. A prober
// that gets no answer therefore goes on to the closed port, for which the kernel always has one.
class LivenessSocket final : public Liveness {
 public:
  // It listens on TCP beside `inner`, the inner endpoint's address. Without that or without a
  // cut-off time, its socket is one that only this host can reach.
  LivenessSocket(Platform& platform, const std::optional<SocketAddress>& inner,
                 std::optional<Duration> cutoff);

  LivenessAddress address() const override { return address_; }
  std::string describe_route(const LivenessAddress& other) const override;
  void add_peer(const LivenessAddress& other) override;
  void confirm_alive(const LivenessAddress& other) override;
  PeerState probe(const LivenessAddress& other, Time now) override;
  void tick(Time now) override;

  // For a caller that makes its own trial connections, and probes only addresses that passed.
  void trust_other_hosts() { reaches_other_hosts_ = true; }

  // For a socket that is not on the inner endpoint's network. Members can then work together
  // although their hosts have the same address here, as containers behind NAT may.
  void expect_duplicate_addresses() { may_have_duplicates_ = true; }

  enum class Reply : std::uint8_t { none_yet, accepted, refused, hung_up, unanswered, not_asked };

  // One connection, or an attempt at one.
  struct Connection {
    Reply poll();

    Descriptor socket{};
    Reply reply = Reply::not_asked;
  };

  Connection connect_to(const LivenessAddress& other, std::uint16_t port) const;

 private:
  struct Probe {
    Time heard;  // When its host was last known to be there.
    Time wanted{};
    Time next_attempt{};
    Connection connection{};
    bool is_to_closed_port = false;
    bool is_gone = false;
  };

  void listen(const std::optional<SocketAddress>& inner);
  void follow(Probe& probe, Time now) const;
  void judge_trial();
  bool is_port_free(std::uint16_t port) const;

  Platform* platform_;
  std::optional<Duration> cutoff_;
  std::uint64_t host_;
  std::uint32_t scope_ = 0;
  LivenessAddress address_;
  mutable std::string own_end_;                    // Once a message has needed it.
  std::optional<UninheritedDescriptor> listener_;  // A child would keep it alive.
  Descriptor closed_port_;
  std::map<LivenessAddress, Probe> probes_;
  Time next_tick_;

  // A firewall must not make a late member look lost, so one member on another host gets a trial
  // connection. Silence counts as a cut-off only after a trial has been answered. If a trial to a
  // live member is refused, refusals stop counting as deaths.
  Connection trial_;
  LivenessAddress tried_;
  bool reaches_other_hosts_ = false;
  bool is_rejected_ = false;
  bool may_have_duplicates_ = false;
  bool has_warned_ = false;
  std::set<LivenessAddress> duplicates_;  // They have this host's address, and are not on it.
};

}  // namespace sharp
