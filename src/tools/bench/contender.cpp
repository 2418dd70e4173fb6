#include "contender.hpp"

#include <fmt/format.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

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
               .caps = caps_for(provider, options),
               .progress = options.overlaps && provider == "sharp" ? FI_PROGRESS_AUTO
                                                                   : FI_PROGRESS_MANUAL}) {
  for (const client::Name& name : rendezvous.share(client_.name())) client_.insert(name);
  if (options.is_ping_pong()) return;
  // A range, because the built-in collectives of 1.17 cannot start from an empty set.
  fi_av_set_attr everybody{};
  everybody.end_addr = options.ranks - 1;
  everybody.stride = 1;
  set_ = client_.make_set(everybody);
  join_began_ = Clock::now();
  join(*set_);
}

template <class Poll>
void Contender::poll_until(const char* name, Poll poll) const {
  // The clock is read rarely, to keep it out of the timing.
  std::optional<Clock::time_point> since;
  for (std::size_t polls = 1; !poll(); ++polls) {
    if (polls % 4096 != 0) continue;
    if (!since) since = Clock::now();
    if (Clock::now() - *since > timeout_) {
      throw std::runtime_error(
          fmt::format("{} on {} has not completed after {} s", name, provider_, timeout_.count()));
    }
  }
}

void Contender::join_another(std::span<const fi_addr_t> members) {
  join(*client_.make_set(members));
}

std::size_t Contender::join_rounds() const {
  std::size_t rounds = 0;
  check(client_.extension()->join_rounds(client_.ep.get(), address_, &rounds),
        "sharp_ops_ep.join_rounds");
  return rounds;
}

void Contender::join(fid_av_set& set) {
  fi_addr_t parent = FI_ADDR_NOTAVAIL;
  check(fi_av_set_addr(&set, &parent), "fi_av_set_addr");
  fid_mc* group = nullptr;
  check(fi_join_collective(client_.ep.get(), parent, &set, 0, &group, &context_),
        "fi_join_collective");
  groups_.emplace_back(group);

  fid_eq* eq = client_.eq.get();
  poll_until("the join", [&] {
    make_progress();
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    const ssize_t result = fi_eq_read(eq, &event, &entry, sizeof entry, 0);
    if (fi_eq_err_entry error{}; result == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0) {
      throw std::runtime_error(
          fmt::format("the join on {} failed: {}", provider_,
                      fi_eq_strerror(eq, error.prov_errno, error.err_data, nullptr, 0)));
    }
    return result != -FI_EAGAIN && check(result, "fi_eq_read") > 0 && event == FI_JOIN_COMPLETE;
  });
  address_ = fi_mc_addr(group);
}

template <class Call>
void Contender::post(const char* name, Call call) {
  poll_until(name, [&] {
    const ssize_t result = call();
    if (result == -FI_EAGAIN) make_progress();
    return result != -FI_EAGAIN && check(result, name) == 0;
  });
}

void Contender::await(const char* name) {
  fid_cq* cq = client_.cq.get();
  poll_until(name, [&] {
    fi_cq_entry entry;
    const ssize_t result = fi_cq_read(cq, &entry, 1);
    if (result == -FI_EAGAIN || result > 0) return result > 0;
    if (fi_cq_err_entry error{}; result == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) > 0) {
      throw std::runtime_error(
          fmt::format("{} on {} failed: {}", name, provider_,
                      fi_cq_strerror(cq, error.prov_errno, error.err_data, nullptr, 0)));
    }
    return check(result, "fi_cq_read") > 0;
  });
}

void Contender::barrier() {
  post("fi_barrier", [&] { return fi_barrier(client_.ep.get(), address_, &context_); });
  await("fi_barrier");
}

void Contender::allreduce(const Workload& workload, std::span<const std::byte> input,
                          std::span<std::byte> result, Clock::duration pause) {
  const std::size_t count = workload.elements(input.size());
  post("fi_allreduce", [&] {
    return fi_allreduce(client_.ep.get(), input.data(), count, descriptor_, result.data(),
                        descriptor_, address_, workload.datatype(), workload.op(), 0, &context_);
  });
  if (pause > Clock::duration::zero()) {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(pause);
    slept_ = Clock::now() - start;
  }
  await("fi_allreduce");
}

void Contender::exercise(tools::Exercise& exercise) {
  post("the collective", [&] { return exercise.post(client_.ep.get(), address_, 0, &context_); });
  await("the collective");
}

void Contender::round_trip(std::span<const std::byte> input, std::span<std::byte> result) {
  fid_ep* ep = client_.ep.get();
  post("fi_trecv", [&] {
    return fi_trecv(ep, result.data(), result.size(), nullptr, FI_ADDR_UNSPEC, 1, 0,
                    &receive_context_);
  });
  if (rank_ == 1) await("fi_trecv");
  post("fi_tsend",
       [&] { return fi_tsend(ep, input.data(), input.size(), nullptr, 1 - rank_, 1, &context_); });
  await("fi_tsend");
  if (rank_ == 0) await("fi_trecv");
}

void Contender::make_progress() const {
  fi_cq_read(client_.cq.get(), nullptr, 0);
}

std::string Contender::algorithm(fi_collective_op collective, std::size_t bytes) const {
  sharp_choice choice{};
  check(client_.extension()->choice(client_.ep.get(), address_, collective, bytes, &choice),
        "sharp_ops_ep.choice");
  return choice.algorithm;
}

void Contender::register_memory(std::span<std::byte> memory) {
  fid_mr* region = nullptr;
  check(fi_mr_reg(client_.domain.get(), memory.data(), memory.size(), FI_COLLECTIVE, 0, 0, 0,
                  &region, nullptr),
        "fi_mr_reg");
  region_.reset(region);
  descriptor_ = fi_mr_desc(region);
}

sharp_traffic Contender::traffic(const char* lane) const {
  sharp_traffic traffic{};
  check(client_.extension()->traffic(client_.ep.get(), lane, &traffic), "sharp_ops_ep.traffic");
  return traffic;
}

Counts Contender::counts() const {
  sharp_lane_state verbs{};
  check(client_.extension()->lane_state(client_.ep.get(), "verbs", &verbs),
        "sharp_ops_ep.lane_state");
  Counts counts{0, 0, verbs.copied_bytes, verbs.registrations, verbs.connections};
  for (const char* lane : kLanes) {
    const sharp_traffic carried = traffic(lane);
    counts.transfers += carried.sends + carried.receives;
    counts.sent_bytes += carried.sent_bytes;
  }
  return counts;
}

std::string Contender::lanes_used() const {
  std::vector<const char*> used;
  for (const char* lane : kLanes) {
    if (traffic(lane).sends + traffic(lane).receives > 0) used.push_back(lane);
  }
  return fmt::format("{}", fmt::join(used, "+"));
}

}  // namespace sharp::bench
