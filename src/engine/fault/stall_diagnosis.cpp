#include "engine/fault/stall_diagnosis.hpp"

#include <algorithm>

namespace sharp {
namespace {

// A member that has finished has sent all that it ever will. If that is lost, nothing else says so.
constexpr std::chrono::seconds kLongestJourney{20};

const char* words_for(CollectiveState state) {
  switch (state) {
    case CollectiveState::silent: return ", which is not polling";
    case CollectiveState::absent: return ", which has not called it";
    case CollectiveState::finished: return ", which has finished it";
    case CollectiveState::left: return ", which has closed the group";
    default: return "";
  }
}

}  // namespace

std::optional<Error> StallDiagnosis::pursue(const Executor& executor) {
  if (services_->polled_time < next_round_) return std::nullopt;
  next_round_ = services_->polled_time + PeerMonitor::kBetweenRounds;

  const std::vector<Rank> awaited = executor.awaited();
  std::erase_if(suspects_, [&](const Suspect& suspect) {
    return std::ranges::count(awaited, suspect.monitor.rank()) == 0;
  });
  for (const Rank rank : awaited) {
    if (rank != channel_->rank() && find_suspect(rank) == nullptr) {
      suspects_.push_back({PeerMonitor(*services_, rank, channel_->peer(rank))});
    }
  }

  std::optional<Error> first;
  for (Suspect& suspect : suspects_) {
    PeerMonitor& monitor = suspect.monitor;
    monitor.probe_liveness(grace(monitor.rank()));
    if (monitor.take_turn_to_ask()) ask(monitor.rank());
    const std::optional<Error> verdict = monitor.verdict();
    if (!verdict) continue;
    if (monitor.state() != PeerState::unknown && !std::exchange(suspect.is_aborted, true)) {
      channel_->abort(monitor.rank(),
                      monitor.state() == PeerState::cut_off ? Loss::host : Loss::endpoint);
    }
    if (!first) first = verdict;
  }
  return first;
}

StallDiagnosis::Suspect* StallDiagnosis::find_suspect(Rank rank) {
  const auto found =
      std::ranges::find_if(suspects_, [&](const Suspect& s) { return s.monitor.rank() == rank; });
  return found == suspects_.end() ? nullptr : &*found;
}

Duration StallDiagnosis::grace(Rank rank) const {
  return is_network(channel_->lane_to(rank)) ? PeerMonitor::kNetworkGrace
                                             : PeerMonitor::kLocalGrace;
}

void StallDiagnosis::ask(Rank rank) const {
  services_->control.send(channel_->control_address(rank),
                          Question{sequence_, channel_->id(), rank});
}

std::optional<Error> StallDiagnosis::hear(Rank from, const Answer& answer) {
  if (answer.sequence != sequence_) return std::nullopt;
  if (const std::optional<Arguments> theirs = answer.arguments(); theirs && *theirs != call_) {
    return Error(Status::mismatch, "rank {} called it with other arguments: {} differs ({})", from,
                 call_.difference(*theirs), theirs->describe());
  }

  Suspect* suspect = find_suspect(from);
  if (suspect == nullptr) return std::nullopt;
  suspect->monitor.note_answer();
  suspect->state = answer.state;
  suspect->culprit = {answer.culprit, answer.culprit_state};
  if (answer.state == CollectiveState::left) {
    suspect->monitor.condemn(Error(Status::canceled, "rank {} has closed the group", from),
                             grace(from));
  } else if (answer.state == CollectiveState::finished) {
    suspect->monitor.condemn(
        Error(Status::mismatch, "rank {} has finished it without doing its part for this rank",
              from),
        kLongestJourney);
  }
  return std::nullopt;
}

// One that is not there itself says more than one that knows who is not.
const StallDiagnosis::Suspect* StallDiagnosis::prime_suspect() const {
  const auto best = std::ranges::min_element(suspects_, {}, [](const Suspect& suspect) {
    return std::pair(suspect.state == CollectiveState::present,
                     suspect.culprit.state == CollectiveState::present);
  });
  return best == suspects_.end() ? nullptr : &*best;
}

Culprit StallDiagnosis::culprit() const {
  const Suspect* suspect = prime_suspect();
  if (suspect == nullptr) return {};
  return suspect->state == CollectiveState::present
             ? suspect->culprit
             : Culprit{suspect->monitor.rank(), suspect->state};
}

std::string StallDiagnosis::describe() const {
  const Suspect* suspect = prime_suspect();
  if (suspect == nullptr) return {};
  std::string text = fmt::format("rank {}{}", suspect->monitor.rank(), words_for(suspect->state));
  if (suspect->state == CollectiveState::present &&
      suspect->culprit.state != CollectiveState::present) {
    text += fmt::format(", which is held up by rank {}{}", suspect->culprit.rank,
                        words_for(suspect->culprit.state));
  }
  if (suspects_.size() > 1) text += fmt::format(", and for {} more", suspects_.size() - 1);
  return text;
}

}  // namespace sharp
