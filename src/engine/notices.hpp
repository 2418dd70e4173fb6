#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/platform.hpp"
#include "engine/envelope.hpp"
#include "engine/reason.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Tells a member that its group's collectives fail, from one on. Earlier ones can still finish.
struct FailureNotice {
  std::uint64_t first_failed;  // A sequence number.
  std::int64_t status;
  Reason reason;
};

// Sends notices on behalf of groups, which may be gone before the lane has room.
class Notices {
 public:
  void send(Link& to, const Envelope& envelope, const FailureNotice& notice) {
    Pending pending{&to, envelope, notice, std::nullopt};
    if (!try_to_send(pending)) pending_.push_back(pending);
  }

  void retry(Time now) {
    for (Pending& pending : pending_) {
      if (!pending.deadline) pending.deadline = now + kPatience;
    }
    std::erase_if(pending_, [&](const Pending& pending) {
      return try_to_send(pending) || now > pending.deadline;
    });
  }

 private:
  // A provider may answer "again" for ever about a member that is gone.
  static constexpr std::chrono::seconds kPatience{30};

  struct Pending {
    Link* to;
    Envelope envelope;
    FailureNotice notice;
    std::optional<Time> deadline;
  };

  bool try_to_send(const Pending& pending) {
    return pending.to->send(pending.envelope.header(), bytes_of(pending.notice), Payload::fresh,
                            unwatched_) != Status::again;
  }

  std::vector<Pending> pending_;
  Completion unwatched_;
};

}  // namespace sharp
