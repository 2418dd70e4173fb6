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
    std::erase_if(waiting_,
                  [&](const Letter& letter) { return try_to_send(*letter.to, letter.message); });
  }

  // Whether a message to it has been lost since the last call.
  bool take_failure(const Link& to) {
    return std::exchange(sends_[&to].status, Status::ok) != Status::ok;
  }

  // A provider may answer "again" for ever about a peer that is gone.
  void give_up_on(const Link& to) {
    std::erase_if(waiting_, [&](const Letter& letter) { return letter.to == &to; });
  }

 private:
  struct Letter {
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
  std::vector<Letter> waiting_;
  std::unordered_map<const Link*, Completion> sends_;
};

}  // namespace sharp
