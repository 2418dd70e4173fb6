#include "engine/vigil.hpp"

#include <algorithm>

namespace sharp {

bool Vigil::take_turn_to_ask() {
  if (fate_ != Fate::unknown || services_->attention < next_question_) return false;
  next_question_ = services_->attention + pause_;
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

void Vigil::note_answer() {
  pause_ = kShortestPause;
  next_question_ = std::min(next_question_, services_->attention + pause_);
}

void Vigil::condemn(const Error& why, Duration grace) {
  if (sentence_ && deadline_ <= services_->attention + grace) return;
  sentence_ = why;
  deadline_ = services_->attention + grace;
}

void Vigil::consult_lifeline(Duration grace) {
  if (fate_ != Fate::unknown) return;
  Directory::Entry& member = services_->board.directory[peer_];
  const LifelineAddress& lifeline = member.lifeline;
  const Time now = services_->attention;
  const Fate fate = member.gone_since ? Fate::gone : services_->lifelines->probe(lifeline, now);
  if (fate == Fate::gone) {
    member.gone_since = member.gone_since.value_or(now);
    condemn(Error(Status::unreachable, "rank {}{} has died or closed its endpoint", rank_,
                  lifeline.describe()),
            grace - (now - *member.gone_since));
  } else if (fate == Fate::cut_off) {
    condemn(Error(Status::unreachable,
                  "rank {}{} is cut off: its host has not answered within FI_SHARP_CUTOFF", rank_,
                  lifeline.describe()),
            {});
  }
  fate_ = fate;
}

std::optional<Error> Vigil::verdict() const {
  return services_->attention >= deadline_ ? sentence_ : std::nullopt;
}

}  // namespace sharp
