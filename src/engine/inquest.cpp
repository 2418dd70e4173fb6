#include "engine/inquest.hpp"

#include <algorithm>

namespace sharp {
namespace {

// A member that has finished has sent all that it ever will. If that is lost, nothing else says so.
constexpr std::chrono::seconds kLongestJourney{20};

const char* words_for(Standing standing) {
  switch (standing) {
    case Standing::silent: return ", which is not polling";
    case Standing::absent: return ", which has not called it";
    case Standing::finished: return ", which has finished it";
    case Standing::left: return ", which has closed the group";
    default: return "";
  }
}

}  // namespace

std::optional<Error> Inquest::pursue(const Executor& executor) {
  if (services_->attention < next_round_) return std::nullopt;
  next_round_ = services_->attention + Vigil::kBetweenRounds;

  const std::vector<Rank> awaited = executor.awaited();
  std::erase_if(suspects_, [&](const Suspect& suspect) {
    return std::ranges::count(awaited, suspect.vigil.rank()) == 0;
  });
  for (const Rank rank : awaited) {
    if (rank != channel_->rank() && find_suspect(rank) == nullptr) {
      suspects_.push_back({Vigil(*services_, rank, channel_->peer(rank))});
    }
  }

  std::optional<Error> first;
  for (Suspect& suspect : suspects_) {
    Vigil& vigil = suspect.vigil;
    vigil.consult_lifeline(grace(vigil.rank()));
    if (vigil.take_turn_to_ask()) ask(vigil.rank());
    const std::optional<Error> verdict = vigil.verdict();
    if (!verdict) continue;
    if (vigil.fate() != Fate::unknown && !std::exchange(suspect.is_severed, true)) {
      channel_->sever(vigil.rank(), vigil.fate() == Fate::cut_off ? Loss::host : Loss::endpoint);
    }
    if (!first) first = verdict;
  }
  return first;
}

Inquest::Suspect* Inquest::find_suspect(Rank rank) {
  const auto found =
      std::ranges::find_if(suspects_, [&](const Suspect& s) { return s.vigil.rank() == rank; });
  return found == suspects_.end() ? nullptr : &*found;
}

Duration Inquest::grace(Rank rank) const {
  return is_network(channel_->lane_to(rank)) ? Vigil::kNetworkGrace : Vigil::kLocalGrace;
}

void Inquest::ask(Rank rank) const {
  services_->notices.send(channel_->control_address(rank),
                          Question{sequence_, channel_->id(), rank});
}

std::optional<Error> Inquest::hear(Rank from, const Answer& answer) {
  if (answer.sequence != sequence_) return std::nullopt;
  if (const std::optional<Arguments> theirs = answer.arguments(); theirs && *theirs != call_) {
    return Error(Status::mismatch, "rank {} called it with other arguments: {} differs ({})", from,
                 call_.difference(*theirs), theirs->describe());
  }

  Suspect* suspect = find_suspect(from);
  if (suspect == nullptr) return std::nullopt;
  suspect->vigil.note_answer();
  suspect->standing = answer.standing;
  suspect->culprit = {answer.culprit, answer.culprit_standing};
  if (answer.standing == Standing::left) {
    suspect->vigil.condemn(Error(Status::canceled, "rank {} has closed the group", from),
                           grace(from));
  } else if (answer.standing == Standing::finished) {
    suspect->vigil.condemn(
        Error(Status::mismatch, "rank {} has finished it without doing its part for this rank",
              from),
        kLongestJourney);
  }
  return std::nullopt;
}

// One that is not there itself says more than one that knows who is not.
const Inquest::Suspect* Inquest::prime_suspect() const {
  const auto best = std::ranges::min_element(suspects_, {}, [](const Suspect& suspect) {
    return std::pair(suspect.standing == Standing::present,
                     suspect.culprit.standing == Standing::present);
  });
  return best == suspects_.end() ? nullptr : &*best;
}

Culprit Inquest::culprit() const {
  const Suspect* suspect = prime_suspect();
  if (suspect == nullptr) return {};
  return suspect->standing == Standing::present ? suspect->culprit
                                                : Culprit{suspect->vigil.rank(), suspect->standing};
}

std::string Inquest::describe() const {
  const Suspect* suspect = prime_suspect();
  if (suspect == nullptr) return {};
  std::string text = fmt::format("rank {}{}", suspect->vigil.rank(), words_for(suspect->standing));
  if (suspect->standing == Standing::present && suspect->culprit.standing != Standing::present) {
    text += fmt::format(", which is held up by rank {}{}", suspect->culprit.rank,
                        words_for(suspect->culprit.standing));
  }
  if (suspects_.size() > 1) text += fmt::format(", and for {} more", suspects_.size() - 1);
  return text;
}

}  // namespace sharp
