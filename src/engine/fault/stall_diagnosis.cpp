#include "engine/fault/stall_diagnosis.hpp"

#include <algorithm>

#include "engine/fault/reach.hpp"

namespace sharp {
namespace {

// A member that has finished has sent all that it ever will. If that is lost, nothing else says so.
constexpr std::chrono::seconds kLongestDelivery{20};

const char* words_for(CollectiveState state) {
  switch (state) {
    case CollectiveState::silent: return ", which is not polling";
    case CollectiveState::absent: return ", which has not called it";
    case CollectiveState::finished: return ", which has finished it";
    case CollectiveState::left: return ", which has closed the group";
    default: return "";
  }
}

std::optional<Error> find_mismatch(const Arguments& ours, Rank from, const Answer& answer) {
  const std::optional<Arguments> theirs = answer.arguments();
  if (!theirs) return std::nullopt;
  if (const char* difference = ours.difference(*theirs)) {
    return Error(Status::mismatch, "rank {} called it with other arguments: {} differs ({})", from,
                 difference, theirs->describe());
  }
  if (answer.has_sizes == 0 || !is_pairwise(ours.collective)) return std::nullopt;
  if (answer.sent != ours.received_from(from)) {
    return unequal_parts(from, "sends", answer.sent, ours.received_from(from));
  }
  if (answer.expected != ours.sent_to(from)) {
    return unequal_parts(from, "expects", answer.expected, ours.sent_to(from));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Error> StallDiagnosis::check(const std::vector<Rank>& awaited) {
  if (context_->polled_time < next_round_) return std::nullopt;
  next_round_ = context_->polled_time + PeerMonitor::kBetweenRounds;

  std::erase_if(awaited_, [&](const Awaited& member) {
    return std::ranges::count(awaited, member.monitor.rank()) == 0;
  });
  for (const Rank rank : awaited) {
    if (rank != routes_->rank() && find(rank) == nullptr) {
      awaited_.push_back({PeerMonitor(*context_, rank, (*routes_)[rank].peer)});
    }
  }

  std::optional<Error> first;
  for (Awaited& member : awaited_) {
    PeerMonitor& monitor = member.monitor;
    monitor.probe_liveness(grace(monitor.rank()));
    if (monitor.take_turn_to_ask()) ask(monitor.rank());
    const std::optional<Error> failure = monitor.failure();
    if (!failure) continue;
    if (monitor.state() != PeerState::unknown && !std::exchange(member.is_aborted, true)) {
      routes_->abort(monitor.rank(),
                     monitor.state() == PeerState::cut_off ? Loss::host : Loss::endpoint);
    }
    if (!first) first = failure;
  }
  return first;
}

StallDiagnosis::Awaited* StallDiagnosis::find(Rank rank) {
  const auto found =
      std::ranges::find_if(awaited_, [&](const Awaited& s) { return s.monitor.rank() == rank; });
  return found == awaited_.end() ? nullptr : &*found;
}

Duration StallDiagnosis::grace(Rank rank) const {
  return (*routes_)[rank].link->capabilities().inter_host ? PeerMonitor::kNetworkGrace
                                                          : PeerMonitor::kLocalGrace;
}

void StallDiagnosis::ask(Rank rank) const {
  context_->control.send(routes_->control_address(rank), Question{sequence_, routes_->id(), rank});
}

std::optional<Error> StallDiagnosis::on_answer(Rank from, const Answer& answer) {
  if (answer.sequence != sequence_) return std::nullopt;
  if (std::optional<Error> mismatch = find_mismatch(call_, from, answer)) return mismatch;

  Awaited* member = find(from);
  if (member == nullptr) return std::nullopt;
  member->monitor.note_answer();
  member->state = answer.state;
  member->culprit = {answer.culprit, answer.culprit_state};
  if (answer.state == CollectiveState::left) {
    member->monitor.fail_after(Error(Status::canceled, "rank {} has closed the group", from),
                               grace(from));
  } else if (answer.state == CollectiveState::finished) {
    member->monitor.fail_after(
        Error(Status::mismatch, "rank {} has finished it without doing its part for this rank",
              from),
        kLongestDelivery);
  }
  return std::nullopt;
}

// A member that has not reached the collective explains the most, and then one that names such a
// member.
const StallDiagnosis::Awaited* StallDiagnosis::likeliest_culprit() const {
  const auto best = std::ranges::min_element(awaited_, {}, [](const Awaited& member) {
    return std::pair(member.state == CollectiveState::present,
                     member.culprit.state == CollectiveState::present);
  });
  return best == awaited_.end() ? nullptr : &*best;
}

Culprit StallDiagnosis::culprit() const {
  const Awaited* member = likeliest_culprit();
  if (member == nullptr) return {};
  return member->state == CollectiveState::present ? member->culprit
                                                   : Culprit{member->monitor.rank(), member->state};
}

std::string StallDiagnosis::describe() const {
  const Awaited* member = likeliest_culprit();
  if (member == nullptr) return {};
  std::string text = fmt::format("rank {}{}", member->monitor.rank(), words_for(member->state));
  if (member->state == CollectiveState::present &&
      member->culprit.state != CollectiveState::present) {
    text += fmt::format(", which is held up by rank {}{}", member->culprit.rank,
                        words_for(member->culprit.state));
  }
  if (awaited_.size() > 1) text += fmt::format(", and for {} more", awaited_.size() - 1);
  if (member->state != CollectiveState::silent) return text;
  return text + describe_reach(*context_, *routes_, member->monitor.rank());
}

}  // namespace sharp
