#pragma once

#include <cstdint>
#include <vector>

#include "algo/domains.hpp"
#include "algo/team.hpp"
#include "plan/builder.hpp"

namespace sharp {

// A group as hosts, each led by its first rank, so that data need reach a host only once.
struct Hierarchy {
  // Less than kWidestTeam, since between hosts one write does not serve several readers.
  static constexpr Rank kRemoteRadix = 4;

  // `first` leads the first host. The others follow in a circle.
  Hierarchy(const Shape& shape, Rank rank, Rank first);
  // With this rank's own host first.
  static Hierarchy from_own_host(const Shape& shape, Rank rank);

  bool leads() const { return neighbours.me == 0; }
  Rank size_of(HostIndex host) const { return starts[host + 1] - starts[host]; }
  // Where that many leaders are among a host's ranks: evenly spaced, and so spread over its
  // domains.
  static std::vector<Rank> places_of_leaders(Rank leaders, Rank among);
  // The nth of that many leaders on each host.
  Team counterparts(Rank nth, Rank count) const;

  // These two stay on this rank's host, and end and start at its first rank. The first is as
  // gather().
  void gather_on_host(PlanBuilder& plan) const;
  void spread_on_host(PlanBuilder& plan, Blocks blocks) const;
  // To the first rank: up the domains of each host, and then up one of the leaders.
  void reduce(PlanBuilder& plan, Blocks blocks) const;

  // These move sections of the work buffer, which are in the order of `everybody`. The first
  // collects each rank's own at the first rank, and the second hands them out from there.
  void gather(PlanBuilder& plan) const;
  void scatter(PlanBuilder& plan) const;
  // Between all the sections of one of the caller's buffers and that order.
  void pack(PlanBuilder& plan) const;
  void unpack(PlanBuilder& plan) const;

  Team everybody;                     // Host by host, and domain by domain.
  Team neighbours;                    // On this rank's host.
  Domains domains;                    // Of the neighbours.
  Team leaders;                       // Its `me` is this rank's host.
  std::vector<std::uint32_t> starts;  // Of each host in `everybody`, and then its size.
};

// How many ranks of every host can talk to other hosts: `max_leaders`, or all of the smallest host,
// or fewer on slow links.
Rank count_leaders(const Shape& shape, Rank max_leaders);

}  // namespace sharp
