#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/fault/peer_monitor.hpp"
#include "engine/proto/channel.hpp"
#include "engine/proto/control.hpp"

namespace sharp {

// Finds out why one collective has stopped moving. It asks the system whether the awaited members
// are alive, and asks them how far they are and what they have called.
class StallDiagnosis {
 public:
  StallDiagnosis(Services& services, const Channel& channel, std::uint64_t sequence,
                 const Arguments& call)
      : services_(&services), channel_(&channel), sequence_(sequence), call_(call) {}

  // Returns why the collective can never finish, once that is known. Transfers with members that
  // are lost are broken off.
  std::optional<Error> pursue(const Executor& executor);

  void ask(Rank rank) const;
  // Returns an error if the member has called something else.
  std::optional<Error> hear(Rank from, const Answer& answer);

  // The member at the end of the chain of waiting.
  Culprit culprit() const;
  // Such as "rank 2, which is held up by rank 5, which has not called it".
  std::string describe() const;

 private:
  struct Suspect {
    PeerMonitor monitor;
    CollectiveState state = CollectiveState::silent;
    Culprit culprit{};  // That which it names in its turn.
    bool is_aborted = false;
  };

  Suspect* find_suspect(Rank rank);
  const Suspect* prime_suspect() const;
  Duration grace(Rank rank) const;

  Services* services_;
  const Channel* channel_;
  std::uint64_t sequence_;
  Arguments call_;
  std::vector<Suspect> suspects_;
  Time next_round_;
};

}  // namespace sharp
