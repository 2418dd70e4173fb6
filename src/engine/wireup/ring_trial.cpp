#include "engine/wireup/ring_trial.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/wireup/agreement.hpp"

namespace sharp {

RingTrial::RingTrial(std::unique_ptr<Trial> trial, const Shape& shape, Rank rank,
                     Exchange& exchange)
    : trial_(std::move(trial)), exchange_(&exchange), ring_(shape.size()) {
  std::vector<std::size_t> place_on_host(shape.size());
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    for (std::size_t place = 0; place < host.size(); ++place) place_on_host[host[place]] = place;
  }
  std::iota(ring_.begin(), ring_.end(), 0);
  std::ranges::sort(ring_, {},
                    [&](Rank each) { return std::pair(place_on_host[each], shape.host_of(each)); });
  own_ = static_cast<std::size_t>(std::ranges::find(ring_, rank) - ring_.begin());
  begin_step(Stage::description, trial_->describe());
}

void RingTrial::begin_step(Stage stage, Bytes message) {
  const Rank next = ring_[(own_ + 1) % ring_.size()];
  const Rank previous = ring_[(own_ + ring_.size() - 1) % ring_.size()];
  if (stage == Stage::offer) {
    exchange_->begin_step_with(next, previous);
  } else {
    exchange_->begin_step_with(previous, next);
  }
  stage_ = stage;
  outgoing_ = message;
  incoming_.assign(message.size(), {});
}

bool RingTrial::advance() {
  while (stage_ < Stage::data) {
    if (!exchange_->step(outgoing_, incoming_)) return false;
    if (stage_ == Stage::description) {
      begin_step(Stage::offer, trial_->offer(incoming_));
    } else if (stage_ == Stage::offer) {
      begin_step(Stage::answer, trial_->answer(incoming_));
    } else {
      trial_->start(incoming_);
      stage_ = Stage::data;
    }
  }
  if (stage_ == Stage::data) {
    if (!trial_->has_ended()) return false;
    const Bytes report = trial_->report();
    incoming_.assign(report.size() * ring_.size(), {});
    copy_bytes(incoming_.data(), report);
    exchange_->begin_pass();
    stage_ = Stage::reports;
  }
  while (!exchange_->pass_done()) {
    if (!exchange_->allgather_step(incoming_)) return false;
  }
  return true;
}

void RingTrial::conclude(const WireupTable& table, LaneKind lane) {
  const std::size_t size = incoming_.size() / ring_.size();
  std::vector<Trial::Member> members;
  members.reserve(ring_.size());
  for (const Rank rank : ring_) {
    const std::size_t place = (rank + ring_.size() - ring_[own_]) % ring_.size();
    members.push_back({rank, table[rank].host, lane_address(table, rank, lane),
                       Bytes(incoming_).subspan(place * size, size)});
  }
  trial_->conclude(members, own_);
}

}  // namespace sharp
