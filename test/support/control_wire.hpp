#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "lane/lane.hpp"

namespace sharp::test {

// Stands in for the set-up lane between numbered ends, for lanes that send control messages.
class ControlWire {
 public:
  Link& link(std::size_t from, std::size_t to) {
    return links_.try_emplace({from, to}).first->second;
  }

  void deliver(std::size_t end, Lane& lane) {
    for (auto& [ends, wire] : links_) {
      for (; ends.second == end && !wire.messages.empty(); wire.messages.pop_front()) {
        lane.on_control(link(end, ends.first), wire.messages.front());
      }
    }
  }

 private:
  struct WireLink : Link {
    WireLink() : Link(LaneKind::peer) {}
    Status send(const Header& /*header*/, Bytes payload, SendHint /*hint*/,
                Completion& /*completion*/) override {
      messages.emplace_back(payload.begin(), payload.end());
      return Status::ok;
    }
    std::deque<std::vector<std::byte>> messages;
  };

  std::map<std::pair<std::size_t, std::size_t>, WireLink> links_;
};

}  // namespace sharp::test
