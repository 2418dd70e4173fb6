#include "resources.hpp"

#include <algorithm>

#include "base/collective.hpp"
#include "contender.hpp"
#include "tools/bench/footprint.hpp"

namespace sharp::bench {
namespace {

// `bytes` is that of the larger buffer. Calls in a row let some ranks run ahead of the others.
void run_every_collective(Contender& contender, const Options& options, std::size_t bytes) {
  constexpr std::uint32_t kCalls = 3;
  for (std::size_t which = 0; which < kFabricCollectives; ++which) {
    const auto collective = static_cast<fi_collective_op>(which);
    tools::Exercise exercise = options.make_exercise(
        collective,
        std::max<std::size_t>(bytes / sizeof(std::uint32_t) / options.sections(collective), 1));
    for (std::uint32_t call = 0; call < kCalls; ++call) {
      exercise.fill(call);
      contender.exercise(exercise);
    }
    exercise.require_right_result();
  }
  contender.barrier();
}

}  // namespace

Resources measure_resources(const Options& options, Rendezvous& rendezvous) {
  client::find_entries({.node = rendezvous.loopback_address()});  // Loads the libraries.
  const std::size_t before = tools::memory_in_use();
  Contender contender("sharp", options, rendezvous);

  Resources resources{contender.join_rounds(), 0, 0, {}, 0};
  for (const std::size_t bytes : options.sizes) {
    run_every_collective(contender, options, bytes);
    resources.memory.push_back(rendezvous.max(tools::memory_in_use() - before));
  }

  constexpr std::size_t kGroups = 16;
  const std::size_t heap = tools::heap_allocated();
  const Clock::time_point start = Clock::now();
  for (std::size_t group = 0; group < kGroups; ++group) contender.join(1);
  const std::chrono::duration<double, std::micro> time = Clock::now() - start;
  resources.memory_per_group =
      rendezvous.max((std::max(tools::heap_allocated(), heap) - heap) / kGroups);
  resources.later_join_us = rendezvous.max(time.count() / kGroups);
  resources.later_join_rounds = contender.join_rounds();
  return resources;
}

Startup measure_startup(const Options& options, Rendezvous& rendezvous) {
  std::vector<tools::Exercise> allreduces;
  allreduces.reserve(options.sizes.size());
  for (const std::size_t bytes : options.sizes) {
    allreduces.push_back(options.make_exercise(FI_ALLREDUCE, bytes / sizeof(std::uint32_t)));
    allreduces.back().fill(0);
  }
  client::find_entries({.node = rendezvous.loopback_address()});  // Loads the libraries.
  const std::size_t memory = tools::memory_in_use();
  const std::size_t address_space = tools::address_space_in_use();

  Contender contender("sharp", options, rendezvous);
  for (tools::Exercise& allreduce : allreduces) contender.exercise(allreduce);
  const std::chrono::duration<double, std::micro> time = Clock::now() - contender.join_began();
  const double slowest = rendezvous.max(time.count());
  for (const tools::Exercise& allreduce : allreduces) allreduce.require_right_result();

  const double mean = rendezvous.mean(static_cast<double>(tools::memory_in_use() - memory));
  return {slowest, static_cast<std::size_t>(mean),
          rendezvous.max(tools::address_space_in_use() - address_space)};
}

}  // namespace sharp::bench
