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
  // Of all lanes.
  std::uint64_t transfers = 0;  // Sends and receives.
  std::uint64_t sent_bytes = 0;
  // Of the verbs lane.
  std::uint64_t copied_bytes = 0;
  std::uint64_t registrations = 0;
  std::uint64_t connections = 0;
};

// One provider, with a group of all the ranks. Calls block, and throw if they fail or time out.
class Contender {
 public:
  Contender(const std::string& provider, const Options& options, Rendezvous& rendezvous);

  void barrier();
  // It sleeps for `pause` between posting and polling.
  void allreduce(const Workload& workload, std::span<const std::byte> input,
                 std::span<std::byte> result, Clock::duration pause = {});
  // How long the last pause really took.
  Clock::duration slept() const { return slept_; }
  // With rank 0 for a root.
  void exercise(tools::Exercise& exercise);
  // One tagged message from rank 0 to rank 1, and one back.
  void round_trip(std::span<const std::byte> input, std::span<std::byte> result);
  void make_progress() const;

  // For sharp only.
  void join_another(std::span<const fi_addr_t> members);
  std::size_t join_rounds() const;
  // The first.
  Clock::time_point join_began() const { return join_began_; }
  const char* nth_algorithm(fi_collective_op collective, std::size_t index) const {
    return client_.extension()->algorithm(collective, index);
  }
  std::string algorithm(fi_collective_op collective, std::size_t bytes) const;
  // The lanes that have carried this rank's messages so far, such as "shm+peer".
  std::string lanes_used() const;
  Counts counts() const;
  void register_memory(std::span<std::byte> memory);

 private:
  template <class Call>
  void post(const char* name, Call call);
  void await(const char* name);
  template <class Poll>
  void poll_until(const char* name, Poll poll) const;
  void join(fid_av_set& set);
  sharp_traffic traffic(const char* lane) const;

  std::string provider_;
  std::size_t rank_;
  std::chrono::duration<double> timeout_;
  client::Client client_;
  client::Open<fid_mr> region_;
  void* descriptor_ = nullptr;
  client::Open<fid_av_set> set_;
  std::vector<client::Open<fid_mc>> groups_;  // The calls go to the last.
  fi_addr_t address_ = FI_ADDR_NOTAVAIL;
  Clock::time_point join_began_;
  Clock::duration slept_{};
  fi_context2 context_{};
  fi_context2 receive_context_{};
};

}  // namespace sharp::bench
