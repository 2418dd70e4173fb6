#include "sim/survey.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "support/plans.hpp"

namespace sharp::sim {
namespace {

constexpr std::array<std::size_t, 4> kSurveyedSizes{128, 4 * KiB, 128 * KiB, 4 * MiB};

// A few elements less than each size force an algorithm each, so that one join serves for all.
std::size_t size_that_forces(std::size_t algorithm, std::size_t bytes) {
  return bytes - (algorithm + 1) * sizeof(float);
}

constexpr std::size_t kSizeThatOffloads = 3 * sizeof(float);

void force_by_size(Rank /*rank*/, Settings& settings) {
  if (settings.aggregation.is_on()) {
    settings.algorithm_rules.push_back({Collective::allreduce, kSizeThatOffloads, kSizeThatOffloads,
                                        &aggregated_algorithms().front()});
  }
  for (const Collective collective : kAllCollectives) {
    for (std::size_t i = 0; const Algorithm& algorithm : algorithms(collective)) {
      for (const std::size_t bytes : kSurveyedSizes) {
        const std::size_t size = size_that_forces(i, bytes);
        settings.algorithm_rules.push_back({collective, size, size, &algorithm});
      }
      ++i;
    }
  }
}

Traffic sent_by(const Engine& engine) {
  const Traffic near = engine.lanes().traffic(LaneKind::shm, Direction::send);
  const Traffic far = engine.lanes().traffic(LaneKind::peer, Direction::send);
  return {near.transfers + far.transfers, near.bytes + far.bytes};
}

}  // namespace

Survey::Survey(Rank ranks, Rank per_host, const TransferCosts& remote, std::uint32_t aggregators)
    : simulation_({.hosts = test::even_hosts(ranks, per_host),
                   .remote = remote,
                   .is_rough = false,
                   .is_hollow = true,
                   .aggregators = aggregators},
                  force_by_size),
      joins_(simulation_.join()) {
  for (std::uint32_t daemon = 0; daemon < aggregators; ++daemon) {
    simulation_.daemons()[daemon].has_verbs = remote.message_ns == kVerbsCosts.message_ns;
  }
  if (aggregators > 0) run(kSizeThatOffloads);
}

Survey::Figures Survey::run(std::size_t bytes, Collective collective) {
  Network& network = simulation_.network();
  simulation_.run_for(std::chrono::milliseconds(1));
  std::vector<Traffic> before;
  std::vector<std::uint64_t> before_by_host;
  for (Rank node = 0; node < simulation_.size(); ++node) {
    before.push_back(sent_by(simulation_.engine(node)));
    before_by_host.push_back(network.bytes_sent_by(network[node].host));
  }

  const Arguments call{collective, DataType::float32, ReduceOp::sum, 0, bytes / sizeof(float)};
  const std::uint64_t reduced_before = simulation_.daemons().reduced_bytes();
  const AggregationCounters counted_before = simulation_.engine(0).aggregation_counters();
  const Time start = network.now();
  const Works works = simulation_.start_all(joins_, Arguments(call));
  simulation_.finish(works);

  const PlanCache& plans = joins_.front()->group->plans();
  Figures most{
      plans.choose(call).name, 0, 0, 0, 0, 0, static_cast<double>(plans.estimate(call)) / 1e6};
  most.stripes = plans.stripes(plans.find(call), call);
  if (const std::uint64_t reduced = simulation_.daemons().reduced_bytes() - reduced_before) {
    const AggregationCounters counted = simulation_.engine(0).aggregation_counters();
    most.offloaded_share = static_cast<double>(reduced) / static_cast<double>(bytes);
    most.estimated_gain = static_cast<double>(counted.unaided_ps - counted_before.unaided_ps) /
                          static_cast<double>(counted.aided_ps - counted_before.aided_ps);
  }
  for (Rank node = 0; node < simulation_.size(); ++node) {
    if (!works[node]->succeeded()) {
      throw std::runtime_error("it fails or hangs: " + works[node]->text);
    }
    const Traffic sent = sent_by(simulation_.engine(node));
    const std::chrono::duration<double, std::micro> time = works[node]->ended - start;
    most.microseconds = std::max(most.microseconds, time.count());
    most.rounds =
        std::max(most.rounds, test::rounds_of(joins_[node]->group->plans().find(call).plan));
    most.messages = std::max(most.messages, sent.transfers - before[node].transfers);
    most.rank_bytes = std::max(most.rank_bytes, sent.bytes - before[node].bytes);
    most.host_bytes =
        std::max(most.host_bytes, network.bytes_sent_by(network[node].host) - before_by_host[node]);
  }
  return most;
}

void Survey::for_each_choice(std::size_t most_bytes,
                             const std::function<void(const Choice&)>& visit) {
  for (const Collective collective : kCollectivesWithData) {
    if (has_parts(collective)) continue;  // They are priced as those with equal parts are.
    const Sections sections = sections_of(collective, simulation_.size(), true);
    for (const std::size_t bytes : kSurveyedSizes) {
      if (bytes * std::max(sections.input, sections.output) > most_bytes) break;
      visit({collective, bytes, run(bytes, collective), run_fastest(bytes, collective)});
    }
  }
}

Survey::Figures Survey::run_fastest(std::size_t bytes, Collective collective) {
  std::vector<Figures> all;
  for (std::size_t i = 0; i < algorithms(collective).size(); ++i) {
    if (!algorithms(collective)[i].fits(joins_.front()->group->plans().shape(), sizeof(float))) {
      continue;
    }
    all.push_back(run(size_that_forces(i, bytes), collective));
  }
  return std::ranges::min(all, {}, &Figures::microseconds);
}

}  // namespace sharp::sim
