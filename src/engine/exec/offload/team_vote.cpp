#include "engine/exec/offload/team_vote.hpp"

#include <algorithm>

namespace sharp {

void TeamVote::begin(const Aggregation& team, FlowIndex flow) {
  team_ = &team;
  flow_ = flow;
  stride_ = 1;
}

Rank TeamVote::partners() const {
  return static_cast<Rank>(
      std::min<std::size_t>(kVoteRadix - 1, (team_->team.size() - 1) / stride_));
}

Rank TeamVote::source(Rank partner) const {
  const std::size_t hosts = team_->team.size();
  return team_->team[(team_->host + hosts - (partner + 1) * stride_) % hosts];
}

Rank TeamVote::target(Rank partner) const {
  return team_->team[(team_->host + (partner + 1) * stride_) % team_->team.size()];
}

bool TeamVote::advance(Channel& channel, Sends& sends) {
  for (; !is_over(); stride_ *= kVoteRadix) {
    const bool has_all = expect(channel, sends) && tell(channel, sends) && hear(channel);
    if (!channel.end_round(sends, has_all)) return false;
    expected_ = served_ = heard_ = 0;
  }
  return true;
}

bool TeamVote::expect(Channel& channel, Sends& sends) {
  for (; expected_ < partners(); ++expected_) {
    if (!channel.expect(source(expected_), flow_, size(), sends, records_[expected_])) return false;
  }
  return true;
}

bool TeamVote::tell(Channel& channel, Sends& sends) {
  for (; served_ < partners(); ++served_) {
    const FlowRef to = channel.routes.find(target(served_), flow_, size());
    if (!channel.send(to, std::as_bytes(std::span(ballots)), SendHint::fresh, sends)) return false;
  }
  return true;
}

bool TeamVote::hear(Channel& channel) {
  for (Message message{}; heard_ < partners(); ++heard_) {
    const FlowRef from = channel.routes.find(source(heard_), flow_, size());
    if (!channel.receive(from, size(), message, records_[heard_])) return false;
    for (const std::byte* next = message.payload().data(); Ballot & ballot : ballots) {
      ballot.merge(load<Ballot>(std::exchange(next, next + sizeof ballot)));
    }
    message.release();
  }
  return true;
}

void TeamVote::cancel() {
  team_ = nullptr;
  for (Span& record : records_) record.end(Status::canceled);
}

std::optional<Rank> TeamVote::awaited() const {
  if (is_over()) return std::nullopt;
  if (expected_ < partners()) return source(expected_);
  if (served_ < partners()) return target(served_);
  return heard_ < partners() ? std::optional(source(heard_)) : std::nullopt;
}

}  // namespace sharp
