#include "lane/verbs/connection_pool.hpp"

#include <algorithm>
#include <utility>

#include "lane/verbs/verbs_link.hpp"

namespace sharp::verbs {

void ConnectionPool::request(VerbsLink& link) {
  if (std::ranges::count(waiting_, &link) == 0) waiting_.push_back(&link);
}

void ConnectionPool::serve() {
  for (VerbsLink*& link : waiting_) {
    if (link->wants_connection()) {
      Connection* connection = find_unheld();
      if (connection == nullptr) {
        connection = find_victim(*link);
        if (connection == nullptr) continue;
        connection->holder->close_connection(SHARP_ENDING_EVICTED);
        ++context_->counters->evictions;
      }
      link->take_connection(*connection);
    }
    link = nullptr;
  }
  std::erase(waiting_, nullptr);
}

Connection* ConnectionPool::find_unheld() {
  const auto unheld = std::ranges::find(connections_, nullptr, &Connection::holder);
  if (unheld != connections_.end()) return &*unheld;
  return connections_.size() < size_ ? &connections_.emplace_back(*context_->rails) : nullptr;
}

Connection* ConnectionPool::find_victim(const VerbsLink& claimant) {
  Connection* victim = nullptr;
  const auto worth_keeping = [&](const VerbsLink& holder) {
    return std::pair(context_->exposures->expects(holder), holder.last_used());
  };
  for (Connection& connection : connections_) {
    if (connection.holder->is_idle() &&
        (victim == nullptr || worth_keeping(*connection.holder) < worth_keeping(*victim->holder))) {
      victim = &connection;
    }
  }
  if (victim != nullptr) return victim;

  const Time now = context_->platform->now();
  for (Connection& connection : connections_) {
    VerbsLink& holder = *connection.holder;
    const bool outranked = claimant.is_answering() && holder.is_unanswered() &&
                           holder.priority() < claimant.priority();
    if (outranked || holder.is_stalled(now)) return &connection;
  }
  return nullptr;
}

Connection* ConnectionPool::find(std::size_t rail, std::uint32_t queue_pair) {
  const auto found = std::ranges::find_if(
      connections_, [&](const Connection& c) { return c.owns(rail, queue_pair); });
  return found == connections_.end() ? nullptr : &*found;
}

void ConnectionPool::close_all() {
  for (const Connection& connection : connections_) {
    if (connection.holder != nullptr) connection.holder->close_connection();
  }
}

}  // namespace sharp::verbs
