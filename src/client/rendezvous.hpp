#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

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

// A bootstrap for programs that have no other: every rank has a TCP connection to rank 0.
class Rendezvous final : public Bootstrap {
 public:
  // Only rank 0 uses `listener`. Throws if the ranks' shared options differ.
  Rendezvous(const RendezvousOptions& options, const Socket& listener);

  std::size_t rank() const override { return rank_; }
  std::size_t size() const override { return ranks_; }
  std::vector<Blob> allgather(Bytes own) override;

  // This rank's address if the rendezvous is on loopback, and otherwise empty.
  const std::string& loopback_address() const { return loopback_address_; }

  // Sets a function to call while waiting, since another rank may need this one to make progress.
  // With no argument, it removes the function.
  void while_waiting(std::function<void()> idle = [] {}) { idle_ = std::move(idle); }

 private:
  void admit(const Socket& listener);
  Blob receive(const Socket& from, std::size_t rank) const;

  std::size_t rank_;
  std::size_t ranks_;
  Seconds timeout_;
  std::vector<Socket> sockets_;  // By rank: all on rank 0, and the first only on the others.
  std::string loopback_address_;
  std::function<void()> idle_ = [] {};
};

}  // namespace sharp::client
