#include "tools/aggregator/admission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "aggregation/reducer.hpp"
#include "aggregation/text.hpp"
#include "aggregation/verbs_pool.hpp"
#include "base/digest.hpp"

namespace sharp::aggregator {

using aggregation::Grant;
using aggregation::Request;

namespace {

// A session takes at most this part of what is free. A group opens up to 32, and leaves an eighth.
constexpr std::size_t kSharesOfFreeMemory = 16;
// Below this the system calls cost more than the bytes.
constexpr std::uint32_t kEfficientFragment = 32 * KiB;
constexpr std::size_t kMostClosedSessions = 1024;

void check_request(const Request& request) {
  using namespace aggregation;
  if (request.hosts == 0 || request.hosts > kMostHosts) {
    throw Error(Status::exceeds_limit, "a session has 1 to {} hosts, and not {}", kMostHosts,
                request.hosts);
  }
  if (request.host >= request.hosts || request.rank >= request.ranks ||
      request.ranks < request.hosts) {
    throw Error(Status::invalid, "there cannot be a host {} of {} with rank {} of {}", request.host,
                request.hosts, request.rank, request.ranks);
  }
  if (request.fragment_size < kLeastFragment || request.window == 0) {
    throw Error(Status::invalid, "a window of {} fragments of {} bytes is less than one of {}",
                request.window, request.fragment_size, kLeastFragment);
  }
}

std::size_t session_memory(Rank hosts, const Grant& grant) {
  return aggregation::Reducer::memory_for(hosts, grant) + hosts * Admission::kConnectionMemory +
         (grant.by_verbs != 0 ? aggregation::VerbsPool::memory_for(hosts) : 0);
}

// Gives up what costs the least speed. False if there is nothing left to give up.
bool shrink(Grant& grant) {
  const std::uint32_t least_window = grant.fragment_size > kEfficientFragment ? 2 : 1;
  if (grant.window > least_window) {
    grant.window = std::bit_floor(grant.window - 1);
  } else if (grant.fragment_size > aggregation::kLeastFragment) {
    grant.fragment_size = std::bit_floor(grant.fragment_size - 1);
  } else {
    return false;
  }
  return true;
}

// The most that takes only its share of `free`, or else the least there is.
Grant fit_grant(const Request& request, bool by_verbs, std::size_t free) {
  Grant grant{.fragment_size = std::min(request.fragment_size, aggregation::kMostFragment),
              .window = std::min(request.window, aggregation::kMostWindow),
              .by_verbs = by_verbs ? 1U : 0U};
  // A smaller grant would not make the connections or the RDMA queues any smaller.
  const std::size_t fixed = session_memory(request.hosts, {.by_verbs = grant.by_verbs});
  const std::size_t share = (free - std::min(free, fixed)) / kSharesOfFreeMemory;
  while (aggregation::Reducer::memory_for(request.hosts, grant) > share && shrink(grant)) {
  }
  return grant;
}

// It is the same at every aggregator. A Digest is not one-way, but 32 bits of it leave 96 of the
// key unknown.
std::uint64_t label_of(const aggregation::JobKey& job) {
  return Digest().add(job[0]).add(job[1]).value() >> 32;
}

}  // namespace

std::string host_name_of(const Request& request) {
  const std::string_view name(request.host_name.data(), request.host_name.size());
  return aggregation::printable(name.substr(0, name.find('\0')));
}

std::string describe_host(const Request& request) {
  return fmt::format("{} (rank {})", host_name_of(request), request.rank);
}

Admission::Admission(Platform& platform, const Limits& limits, std::size_t threads,
                     const Links& links)
    : platform_(&platform), limits_(limits), links_(links), loads_(threads) {}

std::shared_ptr<Allotment> Admission::admit(const Request& request) {
  const std::lock_guard lock(mutex_);
  try {
    check_request(request);
    return find_or_open(request);
  } catch (const Error&) {
    ++usage_.refusals;
    throw;
  }
}

void Admission::close(const Allotment& session, const Error& reason, std::vector<bool> told) {
  const std::lock_guard lock(mutex_);
  const Key key(session.first);
  remember({key, reason, std::move(told)});
  open_.erase(key);
}

void Admission::release(const Allotment& session) {
  const std::lock_guard lock(mutex_);
  usage_.memory -= session.memory;
  if (session.grant.by_verbs != 0) pinned_ -= session.memory;
  usage_.connections -= session.first.hosts;
  --usage_.sessions;
  loads_[session.thread] -= session.first.hosts;
}

void Admission::drain() {
  const std::lock_guard lock(mutex_);
  usage_.is_draining = true;
}

Admission::Usage Admission::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

std::shared_ptr<Allotment> Admission::find_or_open(const Request& request) {
  const Key key(request);
  if (const auto found = open_.find(key); found != open_.end()) return found->second;
  repeat_closure(request);

  std::shared_ptr<Allotment> session;
  try {
    session = std::make_shared<Allotment>(allot(request));
  } catch (const Error& refusal) {
    // Its other hosts get the same answer, even if there is room by the time they come.
    std::vector<bool> told(request.hosts);
    told[request.host] = true;
    remember({key, refusal, std::move(told)});
    throw;
  }
  open_.emplace(key, session);
  usage_.memory += session->memory;
  if (session->grant.by_verbs != 0) pinned_ += session->memory;
  usage_.connections += request.hosts;
  ++usage_.sessions;
  ++usage_.sessions_opened;
  loads_[session->thread] += request.hosts;
  return session;
}

Allotment Admission::allot(const Request& request) {
  if (usage_.is_draining) throw Error(Status::canceled, "it is shutting down");
  if (links_.transport == Transport::verbs && request.wants_verbs == 0) {
    throw Error(Status::unsupported,
                "it runs with --transport verbs, and the group does not use that lane");
  }
  if (usage_.sessions >= limits_.sessions) {
    throw Error(Status::exceeds_limit, "it has its limit of {} sessions (--max-sessions)",
                limits_.sessions);
  }
  if (usage_.connections + request.hosts > limits_.connections) {
    throw Error(Status::exceeds_limit,
                "{} more connections would pass its limit of {} (--max-connections, and "
                "ulimit -n)",
                request.hosts, limits_.connections);
  }

  Grant grant = choose_grant(request);
  grant.session = platform_->random();
  grant.megabits = grant.by_verbs != 0 ? links_.verbs_megabits : links_.tcp_megabits;
  const auto thread = static_cast<std::size_t>(std::ranges::min_element(loads_) - loads_.begin());
  return {request, grant, label_of(request.job), thread, session_memory(request.hosts, grant)};
}

Grant Admission::choose_grant(const Request& request) const {
  std::size_t free = limits_.memory - usage_.memory;
  bool by_verbs = request.wants_verbs != 0 && links_.transport != Transport::tcp;
  if (by_verbs) {
    const std::size_t pinnable = std::min(free, links_.pinnable - pinned_);
    const Grant pinned = fit_grant(request, true, pinnable);
    // Hosts send a session less in proportion to its window, which RDMA would not make up for.
    const auto in_flight = [](const Grant& grant) { return grant.window * grant.fragment_size; };
    by_verbs = links_.transport == Transport::verbs ||
               (session_memory(request.hosts, pinned) <= pinnable &&
                2 * in_flight(pinned) >= in_flight(fit_grant(request, false, free)));
    if (by_verbs) free = pinnable;
  }
  const Grant grant = fit_grant(request, by_verbs, free);
  if (const std::size_t needed = session_memory(request.hosts, grant); needed > free) {
    throw Error(Status::no_memory,
                "it is out of memory: {} hosts need {} KiB, and {} KiB are free (--memory{})",
                request.hosts, (needed + KiB - 1) / KiB, free / KiB,
                by_verbs ? ", and ulimit -l" : "");
  }
  return grant;
}

// A host that has been told already is making a new attempt.
void Admission::repeat_closure(const Request& request) {
  const auto closed = std::ranges::find(closed_, Key(request), &Closed::key);
  if (closed == closed_.end()) return;
  if (request.host < closed->told.size() && !closed->told[request.host]) {
    closed->told[request.host] = true;
    throw Error(closed->reason);
  }
  closed_.erase(closed);
}

void Admission::remember(Closed closed) {
  if (std::ranges::count(closed.told, false) == 0) return;
  if (closed_.size() == kMostClosedSessions) closed_.pop_front();
  closed_.push_back(std::move(closed));
}

}  // namespace sharp::aggregator
