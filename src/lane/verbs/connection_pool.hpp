#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "lane/verbs/connection.hpp"

namespace sharp::verbs {

struct LinkContext;

// A bounded number of connections, made on first use and kept for the next. When all are held, a
// link that needs one evicts, in this order:
//
//  1. The idle one that was used longest ago.
//  2. If it is answering a peer: one whose own `connect` is unanswered and has a lower priority.
//     This breaks the cycles in which every rank has filled its pool with unanswered ones.
//  3. One that has stalled, so that a peer which is not polling blocks no other.
//
// Evicting one is safe in any state: see SendQueue.
class ConnectionPool : NonMovable {
 public:
  ConnectionPool(const LinkContext& context, std::size_t size) : context_(&context), size_(size) {}

  // The link gets a connection from a later serve(), if it still wants one.
  void request(VerbsLink& link);
  void serve();

  Connection* find(std::size_t rail, std::uint32_t queue_pair);
  bool is_empty() const { return connections_.empty(); }
  void close_all();

 private:
  Connection* find_unheld();
  Connection* find_victim(const VerbsLink& claimant);

  const LinkContext* context_;
  std::size_t size_;
  std::deque<Connection> connections_;
  std::vector<VerbsLink*> waiting_;  // Oldest first.
};

}  // namespace sharp::verbs
