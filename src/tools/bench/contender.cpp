#include "contender.hpp"

#include <fmt/core.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <thread>

namespace sharp::bench {

using client::check;

namespace {

constexpr std::array kLanes{"self", "shm", "verbs", "ucx", "peer"};

// sharp's messages are timed with its collectives enabled, as in a program that uses both.
std::uint64_t caps_for(const std::string& provider, const Options& options) {
  if (options.is_ping_pong()) return provider == "sharp" ? FI_TAGGED | FI_COLLECTIVE : FI_TAGGED;
  return provider == "sharp" ? FI_COLLECTIVE : FI_MSG | FI_COLLECTIVE;
}

}  // namespace

Contender::Contender(const std::string& provider, const Options& options, Rendezvous& rendezvous)
    : provider_(provider),
      rank_(options.rank),
      timeout_(options.timeout),
      client_({.provider = provider,
               .node = rendezvous.loopback_address(),
               .preference = rendezvous.preference(),
               .caps = caps_for(provider, options),
               .progress = options.overlaps && provider == "sharp" ? FI_PROGRESS_AUTO
                                                                   : FI_PROGRESS_MANUAL}) {
  names_ = client_.exchange_names(rendezvous);
  join_began_ = Clock::now();
  if (!options.is_ping_pong()) join(0);
}

void Contender::time_out(const char* name) const {
  throw std::runtime_error(
      fmt::format("{} on {} has not completed after {} s", name, provider_, timeout_.count()));
}

void Contender::fail(const char* name, std::string_view reason) const {
  throw std::runtime_error(fmt::format("{} on {} failed: {}", name, provider_, reason));
}

void Contender::join(std::ptrdiff_t rotation) try {
  std::ranges::rotate(names_, names_.begin() + rotation);
  std::optional<client::Group> group = client_.join(names_, timeout_, [&] { make_progress(); });
  if (!group) {
    throw std::runtime_error(fmt::format("the join on {} has not completed after {} s: {}",
                                         provider_, timeout_.count(),
                                         client_.describe_unreached(names_)));
  }
  address_ = group->address();
  set_ = std::move(group->set);
  groups_.push_back(std::move(group->handle));
} catch (const client::Error& error) {
  fail("the join", error.what());
}

std::size_t Contender::join_rounds() const {
  return query<std::size_t>("join_rounds", &sharp_ops_ep::join_rounds, address_);
}

// These two are timed, and the tools are built with little inlining.
[[gnu::flatten]] void Contender::post(const char* name, client::Completion& completion, auto call) {
  completion.reset();
  const auto start = [&] { return call(client_.ep.get(), completion.context()); };
  if (!client::post(name, start, [&] { make_progress(); }, deadline())) time_out(name);
}

[[gnu::flatten]] void Contender::await(const char* name, const client::Completion& completion) {
  const auto poll = [cq = client_.cq.get()] {
    if (const ssize_t result = client::deliver_completion(*cq); result < 0) {
      check(result, "fi_cq_read");
    }
  };
  if (!client::wait(completion, poll, deadline())) time_out(name);
  if (completion.error() != 0) fail(name, completion.reason());
}

void Contender::barrier() {
  post("fi_barrier", done_,
       [&](fid_ep* ep, void* context) { return fi_barrier(ep, address_, context); });
  await("fi_barrier", done_);
}

Clock::duration Contender::allreduce(const Workload& workload, std::span<const std::byte> input,
                                     std::span<std::byte> result, Clock::duration pause) {
  const std::size_t count = workload.elements(input.size());
  post("fi_allreduce", done_, [&](fid_ep* ep, void* context) {
    return fi_allreduce(ep, input.data(), count, descriptor_, result.data(), descriptor_, address_,
                        workload.datatype(), workload.op(), 0, context);
  });
  if (pause > Clock::duration::zero()) {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(pause);
    pause = Clock::now() - start;
  }
  await("fi_allreduce", done_);
  return pause;
}

void Contender::exercise(tools::Exercise& exercise) {
  post("the collective", done_,
       [&](fid_ep* ep, void* context) { return exercise.post(ep, address_, 0, context); });
  await("the collective", done_);
}

void Contender::round_trip(std::span<const std::byte> input, std::span<std::byte> result) {
  post("fi_trecv", received_, [&](fid_ep* ep, void* context) {
    return fi_trecv(ep, result.data(), result.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, context);
  });
  if (rank_ == 1) await("fi_trecv", received_);
  post("fi_tsend", done_, [&](fid_ep* ep, void* context) {
    return fi_tsend(ep, input.data(), input.size(), nullptr, 1 - rank_, 1, context);
  });
  await("fi_tsend", done_);
  if (rank_ == 0) await("fi_trecv", received_);
}

std::string Contender::algorithm(fi_collective_op collective, std::size_t bytes) const {
  return query<sharp_choice>("choice", &sharp_ops_ep::choice, address_, collective, bytes)
      .algorithm;
}

double Contender::estimate_us(fi_collective_op collective, std::size_t bytes) const {
  return static_cast<double>(query<std::uint64_t>("estimate", &sharp_ops_ep::estimate, address_,
                                                  collective, bytes)) /
         1000;
}

void Contender::register_memory(std::span<std::byte> memory) {
  region_ = client_.register_memory(memory, FI_COLLECTIVE, 0);
  descriptor_ = fi_mr_desc(region_.get());
}

Counts Contender::counts() const {
  const auto verbs = query<sharp_lane_state>("lane_state", &sharp_ops_ep::lane_state, "verbs");
  Counts counts{0, 0, verbs.copied_bytes, verbs.registrations, verbs.connections};
  counts.aggregation = query<sharp_aggregation>("aggregation", &sharp_ops_ep::aggregation);
  counts.sent_bytes = counts.aggregation.offloaded_bytes;
  for (const char* lane : kLanes) {
    const auto carried = query<sharp_traffic>("traffic", &sharp_ops_ep::traffic, lane);
    counts.transfers += carried.sends + carried.receives;
    counts.sent_bytes += carried.sent_bytes;
    if (carried.sends + carried.receives > 0) counts.lanes.push_back(lane);
  }
  return counts;
}

}  // namespace sharp::bench
