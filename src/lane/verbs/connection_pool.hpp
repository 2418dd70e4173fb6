#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "lane/verbs/connection.hpp"

namespace sharp::verbs {

struct LinkContext;

// A bounded number of connections, made on first use and kept for the next. When all are held, a
// link that needs one evicts, in this order:
//
//  1. An idle one. As a rule that is the one that was used longest ago. But if all of them have
//  been
//     used since the link itself last was, the traffic is a sweep over more peers than there are
//     places, and the oldest is the next to be needed. Then it is the one that was used last, so
//     that most connections last from one sweep to the next.
//  2. If it is answering a peer: one whose own `connect` is unanswered and has a lower priority.
//     This breaks the cycles in which every rank has filled its pool with unanswered ones.
//  3. One that has stalled, so that a peer which is not polling blocks no other.
//
// Evicting one is safe in any state: see SendQueue.
class ConnectionPool : NonMovable {
 public:
  explicit ConnectionPool(const LinkContext& context) : context_(&context) {}

  // What all the rails can serve. A place costs nothing until it is first used.
  std::size_t size() const;

  // The link gets a connection from a later serve(), if it still wants one.
  void request(VerbsLink& link);
  void serve();

  Connection* find(std::size_t rail, std::uint32_t queue_pair) {
    const auto known = by_queue_pair_[rail].find(queue_pair);
    if (known != by_queue_pair_[rail].end() && known->second->owns(rail, queue_pair)) [[likely]] {
      return known->second;
    }
    return find_new(rail, queue_pair);
  }
  bool is_empty() const { return connections_.empty(); }
  void close_all();

 private:
  Connection* find_new(std::size_t rail, std::uint32_t queue_pair);
  Connection* find_unheld();
  Connection* find_idle(const VerbsLink& claimant);
  Connection* find_victim(const VerbsLink& claimant);

  const LinkContext* context_;
  std::deque<Connection> connections_;
  // A queue pair is entered at its first completion.
  std::array<std::unordered_map<std::uint32_t, Connection*>, kMaxRails> by_queue_pair_;
  std::vector<VerbsLink*> waiting_;  // Oldest first.
};

}  // namespace sharp::verbs
