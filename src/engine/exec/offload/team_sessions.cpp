#include "engine/exec/offload/team_sessions.hpp"

#include <algorithm>
#include <set>

#include "aggregation/wanted_terms.hpp"
#include "base/digest.hpp"
#include "lane/costs.hpp"

namespace sharp {
namespace {

// A session has one thread of its aggregator, so a fast link needs several. The ballots for all of
// them must fit in an eager message.
std::uint32_t sessions_for_each(const Aggregators& aggregators, const Shape& shape,
                                const Aggregation& team) {
  const std::uint64_t most = std::min<std::size_t>(
      aggregation::kMostAggregators / aggregators.list.size(), std::size_t{4});
  return static_cast<std::uint32_t>(
      std::min(shape.host_megabits() / team.shares / kTcpSessionMegabits + 1, most));
}

}  // namespace

aggregation::Request TeamSessions::make_request(Aggregators& aggregators, const Channel& channel,
                                                const Shape& shape, const Aggregation& team) {
  const std::size_t sessions =
      aggregators.list.size() * sessions_for_each(aggregators, shape, team);
  aggregation::Request request{.group = channel.routes.identity(),
                               .team = team.share,
                               .hosts = shape.hosts(),
                               .ranks = shape.size(),
                               .fragment_size = aggregation::wanted_fragment_size(shape),
                               .window = aggregation::wanted_window(shape, sessions),
                               .host = team.host,
                               .rank = channel.routes.rank()};
  aggregators.platform->host_name().copy(request.host_name.data(), request.host_name.size());
  return request;
}

TeamSessions::TeamSessions(Aggregators& aggregators, Channel& channel,
                           const aggregation::JobKey& job, const Shape& shape,
                           const Aggregation& team, bool wants_verbs)
    : aggregators_(&aggregators),
      shape_(&shape),
      team_(&team),
      request_([&] {
        aggregation::Request request = make_request(aggregators, channel, shape, team);
        request.job = job;
        request.wants_verbs = wants_verbs ? 1 : 0;
        return request;
      }()),
      sessions_(aggregators, channel.log, request_, sessions_for_each(aggregators, shape, team)),
      dropped_by_(sessions_.size()) {}

void TeamSessions::describe_grants(std::vector<Ballot>& ballots) const {
  ballots.clear();
  for (std::uint32_t session = 0; session < sessions_.size(); ++session) {
    // One that has closed since its grant may only show that another host has left.
    const aggregation::Grant& grant = sessions_.grant(session);
    ballots.push_back(grant.window == 0 ? Ballot::complaint(team_->host)
                                        : Ballot::consent(Digest().add(bytes_of(grant)).value()));
  }
}

// One member speaks for all the failures: that which knows the reason for the first that is news.
void TeamSessions::accept_grants(std::span<const Ballot> ballots) {
  const bool is_required = aggregators_->options->mode == aggregation::Mode::require;
  std::set<Aggregators::Entry*> others;
  std::optional<std::uint32_t> first;
  for (std::uint32_t session = 0; session < sessions_.size(); ++session) {
    if (ballots[session].is_agreed()) continue;
    dropped_by_[session] = kAllFlows;
    sessions_.close(session, ballots[session].least_complaint()
                                 ? "cannot be used by another host"
                                 : "is not the same process for all hosts");
    Aggregators::Entry& aggregator = sessions_.aggregator(session);
    if (!first && (is_required || !aggregator.is_warned_of)) first = session;
    others.insert(&aggregator);
  }
  if (!first) return;

  others.erase(&sessions_.aggregator(*first));
  std::string text = describe(*first);
  if (!others.empty()) {
    text += fmt::format(". Nor can the group use {}{}", (*others.begin())->name,
                        others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : "");
  }
  if (ballots[*first].least_complaint().value_or(0) == team_->host) {
    if (is_required) {
      throw Error(Status::unreachable, "FI_SHARP_AGGREGATION is require, and {}", text);
    }
    warn(*first,
         fmt::format("{}. Long allreduces go on without {}", text, others.empty() ? "it" : "them"));
  }
  sessions_.aggregator(*first).is_warned_of = true;
  for (Aggregators::Entry* aggregator : others) aggregator->is_warned_of = true;
}

// A session with a smaller window than it has asked for is taken to be slower in proportion.
TeamSessions::Rates TeamSessions::rates_of(std::uint32_t session, std::uint32_t teams) const {
  const aggregation::Grant& grant = sessions_.grant(session);
  const std::uint64_t link = grant.megabits > 0 ? grant.megabits : shape_->host_megabits();
  const std::uint64_t threads =
      teams * (grant.by_verbs != 0 ? kVerbsSessionMegabits : kTcpSessionMegabits);
  const auto within_window = [&](std::uint64_t rate) {
    return std::max<std::uint64_t>(std::min(rate, threads) * grant.window * grant.fragment_size /
                                       request_.window / request_.fragment_size,
                                   1);
  };
  return {within_window(link * aggregators_->list.size() / sessions_.size()), within_window(link)};
}

const TeamSessions::Choice& TeamSessions::choice(FlowIndex flow, const Aggregation& team) {
  auto& known = choices_[flow];
  if (known && known->first == team.shares) return known->second;

  Choice choice{.capacity = {.fragment_size = request_.fragment_size}, .turns = {}};
  std::vector<std::uint64_t> weights(sessions_.size());
  std::set<const Aggregators::Entry*> used;
  bool are_all_by_verbs = true;
  std::uint64_t busy_sessions = 0;  // In parts of kWholeShare.
  for (std::uint32_t session = 0; session < sessions_.size(); ++session) {
    if ((dropped_by_[session] >> flow & 1) != 0) continue;
    const Rates rates = rates_of(session, team.shares);
    choice.capacity.megabits += weights[session] = rates.among_all;
    busy_sessions += rates.among_all * kWholeShare / rates.alone;
    used.insert(&sessions_.aggregator(session));
    are_all_by_verbs = are_all_by_verbs && sessions_.grant(session).by_verbs != 0;
  }
  choice.capacity.width =
      static_cast<std::uint32_t>((busy_sessions + kWholeShare - 1) / kWholeShare);
  choice.capacity.costs = are_all_by_verbs ? kVerbsUplinkCosts : kPeerCosts;
  choice.aggregators = static_cast<std::uint32_t>(used.size());
  choice.turns = RoundRobin(weights);
  return known.emplace(team.shares, std::move(choice)).second;
}

void TeamSessions::close(Complaint complaint) {
  sessions_.close(complaint.session,
                  fmt::format("has been given up by rank {}", team_->team[complaint.host]));
}

void TeamSessions::drop(FlowIndex flow, Complaint complaint) {
  dropped_by_[complaint.session] |= static_cast<std::uint8_t>(1U << flow);
  has_unshared_drops_ = true;
  last_dropped_ = complaint.session;
  choices_[flow].reset();
  close(complaint);
}

void TeamSessions::share_drops() {
  if (!std::exchange(has_unshared_drops_, false)) return;
  for (std::uint8_t& flows : dropped_by_) flows = flows != 0 ? kAllFlows : 0;
  choices_.fill(std::nullopt);
}

void TeamSessions::report_loss(std::uint32_t session) const {
  if (team_->host != 0) return;
  warn(session, describe(session) + ". The hosts have done its part, and go on without it");
}

void TeamSessions::note_none_left() const {
  if (team_->host != 0 || aggregators_->options->mode != aggregation::Mode::require) return;
  throw Error(Status::unreachable, "FI_SHARP_AGGREGATION is require, and none is left: {}",
              describe(last_dropped_));
}

std::string TeamSessions::describe(std::uint32_t session) const {
  return fmt::format("the aggregator at {} {}", sessions_.aggregator(session).name,
                     sessions_.reason(session));
}

// What befalls an aggregator befalls all teams, so only the first warns of that.
void TeamSessions::warn(std::uint32_t session, const std::string& text) const {
  Aggregators::Entry& aggregator = sessions_.aggregator(session);
  const bool speaks =
      team_->share == 0 || aggregation::concerns_one_rank(sessions_.reason(session));
  if (!speaks || std::exchange(aggregator.is_warned_of, true)) {
    return aggregators_->platform->inform(text);
  }
  aggregators_->platform->warn_of("aggregator " + aggregator.name, text);
}

}  // namespace sharp
