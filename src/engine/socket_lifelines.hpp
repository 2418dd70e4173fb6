#pragma once

#include <map>
#include <optional>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"
#include "base/uninherited.hpp"
#include "engine/lifelines.hpp"

namespace sharp {

// Each endpoint listens on a socket that never carries data. Its kernel takes connections while it
// is open, even if its process is stopped, and refuses them afterwards. A prober keeps its
// connection, with keep-alives, and makes another whenever that ends.
//
// A listener whose backlog is full ignores calls, as a host that is cut off would. A prober that
// gets no answer therefore goes on to the closed port, for which the kernel always has one.
class SocketLifelines final : public Lifelines {
 public:
  // It listens on TCP beside `inner`, the inner endpoint's address. Without that or without a
  // cut-off time, its socket is one that only this host can reach.
  SocketLifelines(Platform& platform, const std::optional<SocketAddress>& inner,
                  std::optional<Duration> cutoff);

  LifelineAddress address() const override { return address_; }
  void meet(const LifelineAddress& other) override;
  void vouch_for(const LifelineAddress& other) override;
  Fate probe(const LifelineAddress& other, Time now) override;
  void tend(Time now) override;

 private:
  enum class Reply : std::uint8_t { none_yet, accepted, refused, hung_up, unanswered, not_asked };

  // One connection, or an attempt at one.
  struct Call {
    Reply poll();

    Descriptor socket{};
    Reply reply = Reply::not_asked;
  };

  struct Probe {
    Time heard;  // When its host was last known to be there.
    Time wanted{};
    Time next_call{};
    Call call{};
    bool is_to_closed_port = false;
    bool is_gone = false;
  };

  void listen(const std::optional<SocketAddress>& inner);
  Call call(const LifelineAddress& other, std::uint16_t port) const;
  void follow(Probe& probe, Time now) const;
  void judge_trial();

  Platform* platform_;
  std::optional<Duration> cutoff_;
  std::uint64_t host_;
  std::uint32_t scope_ = 0;
  LifelineAddress address_;
  std::optional<UninheritedDescriptor> listener_;  // A child would keep it alive.
  Descriptor closed_port_;
  std::map<LifelineAddress, Probe> probes_;
  Time next_tending_;

  // A firewall must not make a late member look lost, so one on another host gets a trial call.
  // Silence counts only once such a call has been answered, and refusals no longer do once one has
  // come for a member that was alive.
  Call trial_;
  LifelineAddress tried_;
  bool reaches_other_hosts_ = false;
  bool is_rejected_ = false;
};

}  // namespace sharp
