#include "tools/aggregator/resources.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "aggregation/verbs_pool.hpp"
#include "lane/stable_memory.hpp"
#include "trace/tracer.hpp"

namespace sharp::aggregator {
namespace {

// Returns the soft limit that it has afterwards.
std::size_t raise_to_hard_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
  return resource_limit(resource);
}

// Throws Error if there is no port.
std::uint32_t find_verbs_megabits(const verbs::Options& options, Log& log) {
  Tracer tracer(log);
  StableMemory stable;
  const aggregation::VerbsPool pool({&log, &tracer, &stable, options}, 1);
  log.write(Log::Topic::daemon, fmt::format("verbs is on, through {}", pool.lane().devices()));
  return pool.megabits();
}

}  // namespace

Limits fit_descriptors(const ServeOptions& options, Log& log) {
  const std::size_t descriptors = raise_to_hard_limit(RLIMIT_NOFILE);
  const std::size_t own = 32 + 2 * options.threads;
  if (descriptors < own + 8) {
    throw Error(Status::exceeds_limit,
                "{} descriptors are too few for {} threads (raise ulimit -n)", descriptors,
                options.threads);
  }
  // For each handshake there may also be a refused connection that has yet to close.
  Limits limits = options.limits;
  limits.handshakes = std::min(limits.handshakes, (descriptors - own) / 4);
  limits.connections = std::min(limits.connections, descriptors - own - 2 * limits.handshakes);
  if (limits.connections < options.limits.connections ||
      limits.handshakes < options.limits.handshakes) {
    log.write(Log::Topic::daemon,
              fmt::format("ulimit -n is {}, which allows {} connections and {} handshakes",
                          descriptors, limits.connections, limits.handshakes));
  }
  return limits;
}

Admission::Links find_links(const ServeOptions& options, const verbs::Options& verbs,
                            std::uint32_t interface_megabits, Log& log) {
  Admission::Links links{.tcp_megabits = options.megabits.value_or(interface_megabits)};
  if (options.transport == Transport::tcp) return links;

  const std::size_t lockable = raise_to_hard_limit(RLIMIT_MEMLOCK);
  try {
    const std::uint32_t megabits = find_verbs_megabits(verbs, log);
    links.verbs_megabits = options.megabits.value_or(megabits);
  } catch (const Error& failure) {
    if (options.transport == Transport::verbs) {
      throw Error(failure.status(), "--transport verbs cannot be used: {}", failure.what());
    }
    log.write(Log::Topic::daemon, fmt::format("verbs is off: {}", failure.what()));
    return links;
  }
  links.transport = options.transport;
  // The kernel counts a buffer for each registration: as a source and as a target, on every rail.
  constexpr std::size_t kRegistrations = 8;
  if (::geteuid() != 0 && lockable / kRegistrations < options.limits.memory) {
    links.pinnable = lockable / kRegistrations;
    log.write(Log::Topic::daemon, fmt::format("ulimit -l allows sessions on verbs only {} KiB",
                                              lockable / kRegistrations / KiB));
  }
  return links;
}

}  // namespace sharp::aggregator
