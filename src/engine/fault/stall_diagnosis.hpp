#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/fault/peer_monitor.hpp"
#include "engine/proto/control.hpp"
#include "engine/proto/routes.hpp"

namespace sharp {

// Finds out why one collective has stopped moving. It probes the liveness socket of each awaited
// member, and asks each how far it is and what it has called.
class StallDiagnosis {
 public:
  StallDiagnosis(FaultContext& context, const Routes& routes, std::uint64_t sequence,
                 const Arguments& call)
      : context_(&context), routes_(&routes), sequence_(sequence), call_(call) {}

  // Returns why the collective can never finish, once that is known. Transfers with members that
  // are lost are aborted.
  std::optional<Error> check(const std::vector<Rank>& awaited);

  void ask(Rank rank) const;
  // Returns an error if the member has called something else.
  std::optional<Error> on_answer(Rank from, const Answer& answer);

  // The member at the end of the chain of waiting.
  Culprit culprit() const;
  // Such as "rank 2, which is held up by rank 5, which has not called it".
  std::string describe() const;

 private:
  struct Awaited {
    PeerMonitor monitor;
    CollectiveState state = CollectiveState::silent;
    Culprit culprit{};  // The member that it is waiting for in its turn.
    bool is_aborted = false;
  };

  Awaited* find(Rank rank);
  const Awaited* likeliest_culprit() const;
  Duration grace(Rank rank) const;

  FaultContext* context_;
  const Routes* routes_;
  std::uint64_t sequence_;
  Arguments call_;
  std::vector<Awaited> awaited_;
  Time next_round_;
};

}  // namespace sharp
