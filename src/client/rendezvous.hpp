#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "client/socket.hpp"

namespace sharp::client {

struct Meeting {
  static constexpr std::size_t kAnyRank = SIZE_MAX;

  std::string address;  // Rank 0's HOST:PORT.
  std::size_t rank;     // Rank 0 gives one to a process that has none.
  std::size_t ranks;
  double timeout = 60;  // Seconds.
  std::string terms{};  // The options that must be the same on all.
};

// How the ranks talk without the provider under test: a star of sockets around rank 0.
class Rendezvous {
 public:
  // Rank 0 brings the listening socket. Throws if the ranks' options differ.
  Rendezvous(const Meeting& meeting, const Socket& listener);

  std::size_t rank() const { return rank_; }
  std::size_t ranks() const { return ranks_; }

  // This rank's address if the ranks meet on loopback, and otherwise empty.
  const std::string& loopback_address() const { return loopback_address_; }

  // Called while waiting, since another rank may need this one to make progress.
  void while_waiting(std::function<void()> idle) { idle_ = std::move(idle); }

  // Everybody's, in rank order.
  std::vector<Blob> share(const Blob& mine);

  std::vector<double> share(double mine);

 private:
  void admit(const Socket& listener);
  Blob receive(const Socket& from, std::size_t rank) const;
  Clock::time_point deadline() const { return Clock::now() + timeout_; }

  std::size_t rank_;
  std::size_t ranks_;
  Clock::duration timeout_;
  std::vector<Socket> sockets_;  // By rank: all on rank 0, and the first only on the others.
  std::string loopback_address_;
  std::function<void()> idle_;
};

}  // namespace sharp::client
