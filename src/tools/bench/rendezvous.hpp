#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "options.hpp"
#include "socket.hpp"

namespace sharp::bench {

// How the ranks talk without the provider under test: a star of sockets around rank 0.
class Rendezvous {
 public:
  // Rank 0 brings the listening socket. Throws if the ranks' options differ.
  Rendezvous(const Options& options, const Socket& listener);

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

}  // namespace sharp::bench
