#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "client/client.hpp"
#include "client/rendezvous.hpp"
#include "options.hpp"
#include "tools/bench/exercise.hpp"
#include "workload.hpp"

namespace sharp::bench {

// Running totals of one rank.
struct Counts {
  std::uint64_t transfers = 0;   // Sends and receives, on all lanes.
  std::uint64_t sent_bytes = 0;  // On all lanes, and to aggregators.
  // Of the verbs lane.
  std::uint64_t copied_bytes = 0;
  std::uint64_t registrations = 0;
  std::uint64_t connections = 0;
  std::vector<const char*> lanes{};  // Those that have carried any of its messages.
  sharp_aggregation aggregation{};
};

// One provider, with a group of all the ranks. Calls block, and throw if they fail or time out.
class Contender {
 public:
  Contender(const std::string& provider, const Options& options, Rendezvous& rendezvous);

  void barrier();
  // Sleeps for `pause` between posting and polling, and returns how long the sleep really took.
  Clock::duration allreduce(const Workload& workload, std::span<const std::byte> input,
                            std::span<std::byte> result, Clock::duration pause = {});
  // The root is rank 0.
  void exercise(tools::Exercise& exercise);
  // One tagged message from rank 0 to rank 1, and one back.
  void round_trip(std::span<const std::byte> input, std::span<std::byte> result);
  void make_progress() const { fi_cq_read(client_.cq.get(), nullptr, 0); }

  // Joins a new group of all the ranks, in the previous order rotated by so many places. Only
  // sharp may join more than once.
  void join(std::ptrdiff_t rotation);

  // For sharp only.
  std::size_t join_rounds() const;
  // When the first join began.
  Clock::time_point join_began() const { return join_began_; }
  const char* nth_algorithm(fi_collective_op collective, std::size_t index) const {
    return client_.extension()->algorithm(collective, index);
  }
  std::string algorithm(fi_collective_op collective, std::size_t bytes) const;
  double estimate_us(fi_collective_op collective, std::size_t bytes) const;
  Counts counts() const;
  void register_memory(std::span<std::byte> memory);

 private:
  // The clock is read rarely, to keep it out of the timing.
  client::Deadline deadline() const { return client::Deadline(timeout_, 4096); }
  void post(const char* name, client::Completion& completion, auto call);
  void await(const char* name, const client::Completion& completion);
  [[noreturn, gnu::noinline]] void time_out(const char* name) const;
  [[noreturn, gnu::noinline]] void fail(const char* name, std::string_view reason) const;
  // Calls a function of sharp's extension, and returns what it writes to its last argument.
  template <class Result>
  Result query(const std::string& name, auto function, auto... arguments) const {
    Result result{};
    client::check((client_.extension()->*function)(client_.ep.get(), arguments..., &result),
                  "sharp_ops_ep." + name);
    return result;
  }

  std::string provider_;
  std::size_t rank_;
  client::Seconds timeout_;
  client::Completion done_;  // Of the current collective or send.
  client::Completion received_;
  client::Client client_;
  client::Open<fid_mr> region_;
  void* descriptor_ = nullptr;
  std::vector<client::Name> names_;
  client::Open<fid_av_set> set_;
  std::vector<client::Open<fid_mc>> groups_;  // Collectives run on the last.
  fi_addr_t address_ = FI_ADDR_NOTAVAIL;
  Clock::time_point join_began_;
};

}  // namespace sharp::bench
