#include "engine/wireup/locality_survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>

namespace sharp {
namespace {

Binding binding_of(const WireupTable& table, Rank rank) {
  return table.field<Binding>(rank, WireupTag::binding);
}

bool may_have_domains(const WireupTable& table, std::span<const Rank> host) {
  return host.size() > 2 && std::ranges::any_of(host, [&](Rank rank) {
           return binding_of(table, rank) != binding_of(table, host.front());
         });
}

Locality locate(const Machine& machine, const Binding& binding) {
  if (binding == Binding{}) return {};
  std::vector<unsigned> cores;
  for (const unsigned sample : binding) cores.push_back(sample - 1);
  return machine.locate(cores);
}

std::string describe_domains(std::span<const Locality> localities, std::span<const Rank> host) {
  std::string text;
  for (const LevelType& type : kLevels) {
    std::set<std::uint32_t> domains;
    for (const Rank rank : host) domains.insert(localities[rank][index(type.level)]);
    domains.erase(0);
    text += fmt::format("{}{} {}{}", text.empty() ? "" : ", ", domains.size(), type.name,
                        domains.size() == 1 ? "" : "s");
  }
  return text;
}

}  // namespace

Binding binding_of(std::span<const unsigned> cores) {
  const auto sample = [&](std::size_t at) {
    return static_cast<std::uint16_t>(cores[std::min(at, cores.size() - 1)] + 1);
  };
  return {sample(0), sample(1), sample(cores.size() / 2), sample(cores.size() - 1)};
}

void LocalitySurvey::begin(const WireupTable& table, const Shape& shape, Rank rank,
                           Exchange& exchange, std::unique_ptr<Machine>& machine,
                           Platform& platform) {
  const std::vector<std::vector<Rank>> hosts = shape.ranks_by_host();
  const auto is_surveyed = [&](std::span<const Rank> host) {
    return may_have_domains(table, host);
  };
  if (!table.is_of_one_release() || std::ranges::none_of(hosts, is_surveyed)) return;
  known_.resize(shape.size());
  incoming_.resize(shape.size());
  exchange.begin_pass();

  const std::vector<Rank>& own = hosts[shape.host_of(rank)];
  // This is the same process in whatever order a join lists the members.
  const Rank reader =
      std::ranges::max(own, {}, [&](Rank member) { return binding_of(table, member); });
  if (reader != rank || !is_surveyed(own)) return;
  try {
    if (!machine) machine = std::make_unique<Machine>();
    for (const Rank member : own) known_[member] = locate(*machine, binding_of(table, member));
    platform.inform(fmt::format("the {} members on the host of rank {} are pinned to {}",
                                own.size(), rank, describe_domains(known_, own)));
  } catch (const Error& error) {
    platform.inform(fmt::format("the members on the host of rank {} count as equally near: {}",
                                rank, error.what()));
  }
}

bool LocalitySurvey::advance(Exchange& exchange) {
  while (!known_.empty() && !exchange.pass_done()) {
    if (!exchange.step(std::as_bytes(std::span(known_)),
                       std::as_writable_bytes(std::span(incoming_)))) {
      return false;
    }
    for (std::size_t rank = 0; rank < known_.size(); ++rank) {
      known_[rank] = std::max(known_[rank], incoming_[rank]);
    }
  }
  return true;
}

}  // namespace sharp
