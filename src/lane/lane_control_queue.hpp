#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lane/lane.hpp"

namespace sharp {

// Carries a lane's own set-up messages over the set-up lane, to Lane::on_control at the other end.
// They arrive in any order.
class LaneControlQueue {
 public:
  // The header is the caller's mark for this lane's messages.
  explicit LaneControlQueue(const Header& header) : header_(header) {}

  void send(Link& to, Bytes message) {
    if (!try_to_send(to, message)) waiting_.push_back({&to, {message.begin(), message.end()}});
  }

  void retry() {
    std::erase_if(waiting_, [&](const ControlMessage& queued) {
      return try_to_send(*queued.to, queued.message);
    });
  }

  // Whether a message to it has been lost since the last call.
  bool take_failure(const Link& to) {
    return std::exchange(sends_[&to].status, Status::ok) != Status::ok;
  }

  // Drops the messages queued for a peer that is gone, for which a provider may answer
  // Status::again for ever.
  void give_up_on(const Link& to) {
    std::erase_if(waiting_, [&](const ControlMessage& queued) { return queued.to == &to; });
  }

 private:
  struct ControlMessage {
    Link* to;
    std::vector<std::byte> message;
  };

  bool try_to_send(Link& to, Bytes message) {
    Completion& sends = sends_[&to];
    const Status status = to.send(header_, message, SendHint::fresh, sends);
    if (status != Status::ok && status != Status::again) sends.status = status;
    return status != Status::again;
  }

  Header header_;
  std::vector<ControlMessage> waiting_;
  std::unordered_map<const Link*, Completion> sends_;
};

}  // namespace sharp
