#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "client/entry_preference.hpp"
#include "client/socket.hpp"

namespace sharp::client {

struct RendezvousOptions {
  static constexpr std::size_t kAnyRank = SIZE_MAX;

  std::string address;  // Rank 0's HOST:PORT.
  std::size_t rank;     // With kAnyRank, rank 0 assigns one.
  std::size_t ranks;
  double timeout = 60;           // Seconds.
  std::string shared_options{};  // The text of the options that must be the same on all ranks.
};

// The out-of-band channel over which ranks exchange their endpoints' names before they can use the
// provider: every rank has a TCP connection to rank 0. Failures throw std::runtime_error.
class Rendezvous {
 public:
  // Only rank 0 uses `listener`. Throws if the ranks' shared options differ.
  Rendezvous(const RendezvousOptions& options, const Socket& listener);

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return ranks_; }

  // These are collective. The first returns every rank's blob, of any length, in rank order.
  std::vector<Blob> allgather(Bytes own);
  template <class T>
  std::vector<T> allgather_value(const T& own) {
    std::vector<T> all(size());
    std::ranges::transform(allgather(bytes_of(own)), all.begin(), from_blob<T>);
    return all;
  }
  void barrier() { allgather_value(0); }
  auto max(auto own) { return std::ranges::max(allgather_value(own)); }
  auto min(auto own) { return std::ranges::min(allgather_value(own)); }
  double mean(double own) {
    const std::vector<double> all = allgather_value(own);
    return std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size());
  }

  // This rank's address if the rendezvous is on loopback, and otherwise empty.
  const std::string& loopback_address() const { return loopback_address_; }

  // Tells a client which of this host's addresses has reached the other ranks.
  EntryPreference preference() const { return {.member = routed_address_}; }

  // Sets a function to call while waiting, since another rank may need this one to make progress.
  // With no argument, it removes the function.
  void while_waiting(std::function<void()> idle = [] {}) { idle_ = std::move(idle); }

 private:
  template <class T>
  static T from_blob(Bytes blob) {
    if (blob.size() != sizeof(T)) throw std::runtime_error(kAnotherProgram);
    return load<T>(blob.data());
  }
  void admit(const Socket& listener);
  Blob receive(const Socket& from, std::size_t rank) const;

  std::size_t rank_;
  std::size_t ranks_;
  Seconds timeout_;
  std::vector<Socket> sockets_;  // By rank: all on rank 0, and the first only on the others.
  std::string loopback_address_;
  std::string routed_address_;
  std::function<void()> idle_ = [] {};
};

}  // namespace sharp::client
