#include "tools/aggregator/closer.hpp"

#include <chrono>
#include <utility>

namespace sharp::aggregator {
namespace {

constexpr Duration kLingerTime = std::chrono::seconds(1);

}  // namespace

void Closer::end(std::unique_ptr<aggregation::TcpConnection> connection, std::string_view reason) {
  if (closing_.size() >= most_) closing_.pop_front();
  Closing& closing = closing_.emplace_back();
  closing.deadline = poller_->now() + kLingerTime;
  poller_->remove(connection->socket());
  try {
    connection->end(reason);
    poller_->add(connection->socket(), &closing);
    closing.connection = std::move(connection);
  } catch (const Error&) {
    closing_.pop_back();
  }
}

Time Closer::tend() {
  closing_.remove_if([&](const Closing& closing) {
    return !closing.connection || closing.deadline <= poller_->now();
  });
  return closing_.empty() ? kNever : closing_.front().deadline;
}

void Closer::Closing::on_events(std::uint32_t events) {
  try {
    connection->note_events(events);
    connection->advance();
  } catch (const Error&) {
    connection.reset();
  }
}

}  // namespace sharp::aggregator
