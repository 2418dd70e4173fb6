#include "measurement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "median.hpp"

namespace sharp::bench {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

// Short, so that both batches of a pair find the machine in the same state.
constexpr Microseconds kBatchTime = std::chrono::milliseconds(20);
constexpr std::size_t kPage = 4096;

// What the busiest rank must send or receive at the least, in units of the size: as in NCCL's
// tests.
double bus_factor(const Options& options, double ranks) {
  if (options.is_ping_pong() || options.operation() == FI_BROADCAST ||
      options.operation() == FI_REDUCE) {
    return 1;
  }
  return options.operation() == FI_ALLREDUCE ? 2 * (ranks - 1) / ranks : ranks - 1;
}

}  // namespace

Measurement::Measurement(const Options& options, Rendezvous& rendezvous)
    : options_(&options),
      rendezvous_(&rendezvous),
      workload_(options),
      ours_("sharp", options, rendezvous) {
  const std::size_t size = (std::ranges::max(options.sizes) / kPage + 1) * kPage;
  std::size_t space = (options.in_place ? size : 2 * size) + kPage;
  memory_.resize(space);
  void* start = memory_.data();
  input_ = {static_cast<std::byte*>(std::align(kPage, size, start, space)), size};
  result_ = options.in_place ? input_ : std::span(input_.data() + size, size);

  if (options.registers) ours_.register_memory(memory_);
  if (!options.against.empty()) {
    // sharp reads its settings when a domain opens, so ours_ keeps those that it found.
    for (const std::string& setting : options.against_settings) {
      const std::size_t equals = setting.find('=');
      // NOLINTNEXTLINE(concurrency-mt-unsafe)
      ::setenv(setting.substr(0, equals).c_str(), setting.substr(equals + 1).c_str(), 1);
    }
    theirs_ = std::make_unique<Contender>(options.against, options, rendezvous);
  }
  rendezvous.while_waiting([this] {
    ours_.make_progress();
    if (theirs_) theirs_->make_progress();
  });
}

Row Measurement::measure(std::size_t bytes) {
  const bool compare = theirs_ && bytes <= options_->against_max_size;
  const std::size_t our_calls = calls_per_batch(ours_, bytes);
  const std::size_t their_calls = compare ? calls_per_batch(*theirs_, bytes) : 0;

  const Counts before = ours_.counts();
  std::vector<double> our_times;
  std::vector<double> slowest_times;
  std::vector<double> their_times;
  std::vector<double> ratios;
  their_wrong_results_ = 0;
  for (std::size_t batch = 0; batch < options_->batches; ++batch) {
    const double own = time_batch(ours_, bytes, our_calls);
    our_times.push_back(rendezvous_->mean(own));
    slowest_times.push_back(rendezvous_->max(own));
    if (!compare) continue;
    their_times.push_back(run_batch(*theirs_, bytes, their_calls));
    ratios.push_back(their_times.back() / our_times.back());
  }

  Row row;
  row.bytes = bytes;
  row.calls = our_calls * options_->batches;
  row.latency_us = median(our_times);
  row.slowest_us = median(slowest_times);
  if (!options_->is_ping_pong()) row.estimate_us = ours_.estimate_us(options_->operation(), bytes);
  const auto ranks = static_cast<double>(options_->ranks);
  row.bus_gb_per_s =
      bus_factor(*options_, ranks) * static_cast<double>(bytes) / row.latency_us / 1e3;
  row.algorithm = options_->is_ping_pong() ? "-" : ours_.algorithm(options_->operation(), bytes);
  const Counts after = ours_.counts();
  row.lanes = options_->is_ping_pong() ? "-" : fmt::to_string(fmt::join(after.lanes, "+"));
  for (const auto count : {&Counts::transfers, &Counts::sent_bytes, &Counts::copied_bytes,
                           &Counts::registrations, &Counts::connections}) {
    row.counts.*count = rendezvous_->max(after.*count - before.*count);
  }
  if (options_->collective == "allreduce") {
    row.offload = sum_offload(before.aggregation, after.aggregation);
    if (row.offload) row.estimate_us /= row.offload->expected_gain;
  }
  if (compare) {
    row.against = {median(their_times), median(ratios),
                   rendezvous_->max(their_wrong_results_) == 0};
  }
  if (options_->overlaps) row.overlap = measure_overlap(bytes, our_calls);
  return row;
}

std::optional<Offload> Measurement::sum_offload(const sharp_aggregation& before,
                                                const sharp_aggregation& after) {
  const std::uint32_t listed = rendezvous_->max(after.listed);
  if (listed == 0) return std::nullopt;
  const auto growth = [&](std::uint64_t sharp_aggregation::* count) {
    return rendezvous_->mean(static_cast<double>(after.*count - before.*count));
  };
  const double exchanged = growth(&sharp_aggregation::exchanged_bytes);
  const double offloaded = growth(&sharp_aggregation::offloaded_bytes);
  const double by_verbs = growth(&sharp_aggregation::verbs_bytes);
  const double unaided = growth(&sharp_aggregation::unaided_ns);
  const double aided = growth(&sharp_aggregation::aided_ns);
  if (offloaded == 0) return Offload{listed, 0, 0, 0, 1};
  return Offload{listed, rendezvous_->max(after.in_use), offloaded / exchanged,
                 by_verbs / offloaded, aided > 0 ? unaided / aided : 1};
}

// As in the OSU benchmarks, but the caller sleeps where they compute, which frees its core.
Overlap Measurement::measure_overlap(std::size_t bytes, std::size_t calls) {
  std::vector<double> shares;
  for (std::size_t batch = 0; batch < options_->batches; ++batch) {
    const Microseconds alone(run_batch(ours_, bytes, calls));
    Microseconds exposed{};
    for (std::size_t call = 0; call < calls; ++call) {
      exposed += time_allreduce(ours_, bytes, std::chrono::duration_cast<Clock::duration>(alone));
    }
    shares.push_back(rendezvous_->min(1 - exposed / alone / static_cast<double>(calls)));
  }

  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double idle = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return {median(shares), rendezvous_->max(idle)};
}

// It also warms up the contender.
std::size_t Measurement::calls_per_batch(Contender& contender, std::size_t bytes) {
  run_batch(contender, bytes, 2);
  if (options_->iterations > 0) return options_->iterations;
  for (std::size_t calls = 1;; calls *= 4) {
    const Clock::time_point start = Clock::now();
    run_batch(contender, bytes, calls);
    const double share = rendezvous_->max((Clock::now() - start) / kBatchTime);
    if (share > 0.25) {
      return std::max<std::size_t>(1, static_cast<std::size_t>(static_cast<double>(calls) / share));
    }
  }
}

double Measurement::time_batch(Contender& contender, std::size_t bytes, std::size_t calls) {
  Clock::duration total{};
  if (options_->collective == "barrier") {
    contender.barrier();
    const Clock::time_point start = Clock::now();
    for (std::size_t call = 0; call < calls; ++call) contender.barrier();
    total = Clock::now() - start;
  } else if (options_->is_ping_pong()) {
    total = time_ping_pong(contender, bytes, calls);
  } else if (options_->operation() == FI_ALLREDUCE) {
    for (std::size_t call = 0; call < calls; ++call) {
      total += time_allreduce(contender, bytes);
    }
  } else {
    tools::Exercise exercise =
        options_->make_exercise(options_->operation(), workload_.elements(bytes));
    for (std::size_t call = 0; call < calls; ++call) {
      total += time_exercise(contender, exercise);
    }
  }

  return Microseconds(total).count() / static_cast<double>(calls);
}

// As in the OSU benchmarks, each call is timed alone, after a barrier. That keeps writing the input
// and checking the result out of the figure, and one reading of the clock in it.
Clock::duration Measurement::time_allreduce(Contender& contender, std::size_t bytes,
                                            Clock::duration pause) {
  const std::size_t call = ++calls_made_;
  workload_.fill(input_.first(bytes), call);
  contender.barrier();
  const Clock::time_point start = Clock::now();
  const Clock::duration slept =
      contender.allreduce(workload_, input_.first(bytes), result_.first(bytes), pause);
  const Clock::duration time = Clock::now() - start - slept;

  if (const std::optional<std::size_t> wrong = workload_.find_error(result_.first(bytes), call)) {
    report_wrong(contender, fmt::format("at element {} of a {}-byte allreduce", *wrong, bytes));
  }
  return time;
}

Clock::duration Measurement::time_exercise(Contender& contender, tools::Exercise& exercise) {
  exercise.fill(static_cast<std::uint32_t>(++calls_made_));
  contender.barrier();
  const Clock::time_point start = Clock::now();
  contender.exercise(exercise);
  const Clock::duration time = Clock::now() - start;
  if (const std::optional<std::string> error = exercise.find_error()) {
    report_wrong(contender, fmt::format("of {}: {}", options_->collective, *error));
  }
  return time;
}

// Half of each round trip. Both ranks send the same bytes, and the batch's last are checked.
Clock::duration Measurement::time_ping_pong(Contender& contender, std::size_t bytes,
                                            std::size_t calls) {
  const std::vector<std::byte> sent(bytes, static_cast<std::byte>(++calls_made_));
  contender.round_trip(sent, result_.first(bytes));
  const Clock::time_point start = Clock::now();
  for (std::size_t call = 0; call < calls; ++call) contender.round_trip(sent, result_.first(bytes));
  const Clock::duration time = Clock::now() - start;
  if (!std::ranges::equal(sent, result_.first(bytes))) report_wrong(contender, "of a message");
  return time / 2;
}

void Measurement::report_wrong(const Contender& contender, const std::string& error) {
  if (&contender == &ours_) throw std::runtime_error("WRONG RESULT " + error);
  ++their_wrong_results_;
}

}  // namespace sharp::bench
