#include "algo/hierarchy.hpp"

#include <algorithm>

#include "algo/patterns.hpp"

namespace sharp {
namespace {

Rank place_of_leader(Rank nth, Rank leaders, Rank among) {
  return nth * among / leaders;
}

}  // namespace

Hierarchy::Hierarchy(const Shape& shape, Rank rank, Rank first) {
  std::vector<std::vector<Rank>> hosts = shape.ranks_by_host();
  std::ranges::rotate(hosts, hosts.begin() + shape.host_of(first));
  std::ranges::rotate(hosts.front(), std::ranges::find(hosts.front(), first));
  // That makes it the first of each domain that it is in.
  if (shape.has_domains()) {
    std::ranges::stable_sort(hosts.front(), {},
                             [&](Rank other) { return shape.crossing(first, other); });
  }

  for (const std::vector<Rank>& host : hosts) {
    if (shape.host_of(host.front()) == shape.host_of(rank)) {
      neighbours = {host, static_cast<Rank>(std::ranges::find(host, rank) - host.begin())};
      leaders.me = leaders.size();
      everybody.me = everybody.size() + neighbours.me;
    }
    starts.push_back(everybody.size());
    leaders.ranks.push_back(host.front());
    everybody.ranks.insert(everybody.ranks.end(), host.begin(), host.end());
  }
  starts.push_back(everybody.size());
  domains = Domains(shape, neighbours);
}

Hierarchy Hierarchy::from_own_host(const Shape& shape, Rank rank) {
  Rank leader = 0;
  while (shape.host_of(leader) != shape.host_of(rank)) ++leader;
  return {shape, rank, leader};
}

std::vector<Rank> Hierarchy::places_of_leaders(Rank leaders, Rank among) {
  std::vector<Rank> places(leaders);
  for (Rank nth = 0; nth < leaders; ++nth) places[nth] = place_of_leader(nth, leaders, among);
  return places;
}

Team Hierarchy::counterparts(Rank nth, Rank count) const {
  Team team{{}, leaders.me};
  for (HostIndex host = 0; host < leaders.size(); ++host) {
    team.ranks.push_back(everybody[starts[host] + place_of_leader(nth, count, size_of(host))]);
  }
  return team;
}

void Hierarchy::gather_on_host(PlanBuilder& plan) const {
  gather_up(plan, domains.families(), starts[leaders.me]);
}

void Hierarchy::spread_on_host(PlanBuilder& plan, Blocks blocks) const {
  spread_down(plan, domains.families(), blocks);
}

void Hierarchy::reduce(PlanBuilder& plan, Blocks blocks) const {
  reduce_up(plan, domains.families(), blocks);
  if (leads()) reduce_to_first(plan, leaders, kRemoteRadix, blocks);
}

void Hierarchy::gather(PlanBuilder& plan) const {
  gather_on_host(plan);
  if (leads()) gather_to_first(plan, leaders, kRemoteRadix, starts);
}

void Hierarchy::scatter(PlanBuilder& plan) const {
  if (leads()) scatter_from_first(plan, leaders, kRemoteRadix, starts);
  scatter_down(plan, domains.families(), starts[leaders.me]);
}

void Hierarchy::pack(PlanBuilder& plan) const {
  plan.bundle_in_order(everybody.ranks);
  for (Rank place = 0; place < everybody.size(); ++place) {
    plan.copy(in_input(everybody[place]), in_work(place));
  }
}

void Hierarchy::unpack(PlanBuilder& plan) const {
  plan.bundle_in_order(everybody.ranks);
  for (Rank place = 0; place < everybody.size(); ++place) {
    plan.copy(in_work(place), in_output(everybody[place]));
  }
}

Rank count_leaders(const Shape& shape, Rank max_leaders) {
  Rank leaders = max_leaders;
  // Connections that share a slow port leave it idle at times. So there are only enough leaders to
  // combine their host's vectors about ten times as fast as the port carries one.
  if (const std::uint64_t port_ps = shape.remote_costs().host_byte_ps; port_ps > 0) {
    constexpr std::uint64_t kMarginPs = 640;  // For a byte of one rank.
    const std::uint64_t enough = kMarginPs * shape.largest_host() / port_ps + 1;
    leaders = static_cast<Rank>(std::min<std::uint64_t>(leaders, enough));
  }
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    leaders = std::min(leaders, static_cast<Rank>(host.size()));
  }
  return leaders;
}

}  // namespace sharp
