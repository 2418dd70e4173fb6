#include "engine/fault/peer_monitor.hpp"

#include <algorithm>

namespace sharp {

bool PeerMonitor::take_turn_to_ask() {
  if (state_ != PeerState::unknown || context_->polled_time < next_question_) return false;
  next_question_ = context_->polled_time + pause_;
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

void PeerMonitor::note_answer() {
  pause_ = kShortestPause;
  next_question_ = std::min(next_question_, context_->polled_time + pause_);
}

void PeerMonitor::fail_after(const Error& why, Duration grace) {
  if (failure_ && deadline_ <= context_->polled_time + grace) return;
  failure_ = why;
  deadline_ = context_->polled_time + grace;
}

void PeerMonitor::probe_liveness(Duration grace) {
  if (state_ != PeerState::unknown) return;
  Directory::Entry& member = (*context_->directory)[peer_];
  const LivenessAddress& liveness = member.liveness;
  const Time now = context_->polled_time;
  const PeerState state =
      member.gone_since ? PeerState::gone : context_->liveness->probe(liveness, now);
  if (state == PeerState::gone) {
    member.gone_since = member.gone_since.value_or(now);
    fail_after(Error(Status::unreachable, "rank {}{} has died or closed its endpoint", rank_,
                     liveness.describe()),
               grace - (now - *member.gone_since));
  } else if (state == PeerState::cut_off) {
    fail_after(Error(Status::unreachable,
                     "rank {}{} is cut off: its host has not answered within FI_SHARP_CUTOFF",
                     rank_, liveness.describe()),
               {});
  }
  state_ = state;
}

std::optional<Error> PeerMonitor::failure() const {
  return context_->polled_time >= deadline_ ? failure_ : std::nullopt;
}

}  // namespace sharp
