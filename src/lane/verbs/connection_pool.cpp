#include "lane/verbs/connection_pool.hpp"

#include <algorithm>

#include "lane/verbs/verbs_link.hpp"

namespace sharp::verbs {

std::size_t ConnectionPool::size() const {
  return std::ranges::min_element(*context_->rails, {}, &Rail::max_connections)->max_connections();
}

void ConnectionPool::request(VerbsLink& link) {
  if (link.is_queued_for_pool) return;
  waiting_.push_back(&link);
  link.is_queued_for_pool = true;
}

void ConnectionPool::serve() {
  if (waiting_.empty()) return;
  for (VerbsLink* link : waiting_) {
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
    link->is_queued_for_pool = false;
  }
  std::erase_if(waiting_, [](const VerbsLink* link) { return !link->is_queued_for_pool; });
}

Connection* ConnectionPool::find_unheld() {
  const auto unheld = std::ranges::find(connections_, nullptr, &Connection::holder);
  if (unheld != connections_.end()) return &*unheld;
  if (connections_.size() == size()) return nullptr;
  for (Rail& rail : *context_->rails) rail.receives().grow_for(connections_.size() + 1);
  return &connections_.emplace_back(*context_->rails);
}

// One whose peer is about to write to a buffer here goes only if there is no other.
Connection* ConnectionPool::find_idle(const VerbsLink& claimant) {
  const auto last_used = [](const Connection* connection) {
    return connection->holder->last_used();
  };
  for (const bool may_be_expected : {false, true}) {
    Connection* oldest = nullptr;
    Connection* newest = nullptr;
    for (Connection& connection : connections_) {
      if (!connection.holder->is_idle() ||
          (!may_be_expected && context_->exposures->expects(*connection.holder))) {
        continue;
      }
      if (oldest == nullptr || last_used(&connection) < last_used(oldest)) oldest = &connection;
      if (newest == nullptr || last_used(&connection) > last_used(newest)) newest = &connection;
    }
    if (oldest == nullptr) continue;
    const bool is_sweep = claimant.last_used() != 0 && claimant.last_used() < last_used(oldest);
    return is_sweep ? newest : oldest;
  }
  return nullptr;
}

Connection* ConnectionPool::find_victim(const VerbsLink& claimant) {
  if (Connection* idle = find_idle(claimant)) return idle;

  const Time now = context_->platform->now();
  for (Connection& connection : connections_) {
    VerbsLink& holder = *connection.holder;
    const bool outranked = claimant.is_answering() && holder.is_unanswered() &&
                           holder.priority() < claimant.priority();
    if (outranked || holder.is_stalled(now)) return &connection;
  }
  return nullptr;
}

[[gnu::noinline]] Connection* ConnectionPool::find_new(std::size_t rail, std::uint32_t queue_pair) {
  const auto found = std::ranges::find_if(
      connections_, [&](const Connection& c) { return c.owns(rail, queue_pair); });
  if (found == connections_.end()) return nullptr;
  // The place may have had another queue pair before.
  std::erase_if(by_queue_pair_[rail], [&](const auto& entry) { return entry.second == &*found; });
  return by_queue_pair_[rail][queue_pair] = &*found;
}

void ConnectionPool::close_all() {
  for (const Connection& connection : connections_) {
    if (connection.holder != nullptr) connection.holder->close_connection();
  }
}

}  // namespace sharp::verbs
