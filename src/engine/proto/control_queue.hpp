#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "base/platform.hpp"
#include "engine/proto/control.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Sends control messages on behalf of groups and joins, which may be gone before the lane has room.
class ControlQueue {
 public:
  struct Address {
    Link* link;
    std::uint64_t identity;
    GroupId group;
    Rank source;
  };

  template <class Body>
  void send(const Address& to, const Body& body) {
    constexpr bool kIsFailure =
        Body::kSubject == Subject::failure || Body::kSubject == Subject::join_abort;
    if (kIsFailure) flush_by_ = now_ + kLongestFlush;
    const Bytes bytes = bytes_of(body);
    Pending pending{to.link,
                    Envelope::control(to.identity, to.group, to.source, Body::kSubject),
                    {bytes.begin(), bytes.end()},
                    kIsFailure ? &failures_ : &others_,
                    now_};
    if (!try_to_send(pending) && pending_.size() < kMostPending) {
      pending_.push_back(std::move(pending));
    }
  }

  void retry(Time now) {
    now_ = now;
    std::erase_if(pending_, [&](Pending& pending) {
      if (now < pending.next_try) return false;
      pending.next_try = now + (now - pending.since) / 8;
      return try_to_send(pending) || now - pending.since > kLongestRetry;
    });
  }

  // Whether a message about a failure has yet to leave. The application should not hear of that
  // failure meanwhile: it may well exit, and the others would then report this member as dead.
  bool is_flushing() const {
    return now_ < flush_by_ && (failures_.pending > 0 ||
                                std::ranges::count(pending_, &failures_, &Pending::completion) > 0);
  }

 private:
  // A provider may answer "again" for ever about a member that is gone.
  static constexpr std::chrono::seconds kLongestRetry{30};
  static constexpr std::chrono::milliseconds kLongestFlush{300};
  static constexpr std::size_t kMostPending = 65536;

  struct Pending {
    Link* to;
    Envelope envelope;
    std::vector<std::byte> body;
    Completion* completion;
    Time since;
    Time next_try{};
  };

  static bool try_to_send(const Pending& pending) {
    return pending.to->send(pending.envelope.header(), pending.body, SendHint::fresh,
                            *pending.completion) != Status::again;
  }

  std::vector<Pending> pending_;
  Completion failures_;
  Completion others_;
  Time now_;
  Time flush_by_;
};

}  // namespace sharp
