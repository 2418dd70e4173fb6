#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>

#include "client/client.hpp"

namespace sharp::client {

// A group, and the channels that carry messages between its members.
//
// A channel is a subgroup of a receiver and a sender, and a message is a gatherv on it. Messages
// thereby take the fastest lane, are traced, and report a dead or late peer as collectives do.
// Making a subgroup takes no communication, so each end makes it when it first needs it.
class Communicator {
 public:
  // The ranks of a channel's two members.
  static constexpr std::size_t kReceiver = 0;
  static constexpr std::size_t kSender = 1;

  Communicator(fid_ep& ep, Open<fid_mc> handle, std::size_t rank, std::size_t size)
      : ep_(&ep), handle_(std::move(handle)), rank_(rank), size_(size) {}

  fi_addr_t address() const { return fi_mc_addr(handle_.get()); }
  std::size_t rank() const { return rank_; }
  std::size_t size() const { return size_; }

  // These throw Error.
  Communicator make_subgroup(std::span<const std::size_t> ranks, std::uint64_t key) const;
  fi_addr_t channel(std::size_t sender, std::size_t receiver, std::int64_t tag);
  std::size_t check_peer(std::int64_t peer) const;

 private:
  Open<fid_mc> open_subgroup(std::span<const std::size_t> ranks, std::uint64_t key) const;

  fid_ep* ep_;
  Open<fid_mc> handle_;
  std::size_t rank_;
  std::size_t size_;
  std::map<std::tuple<std::size_t, std::size_t, std::int64_t>, Open<fid_mc>> channels_;
};

}  // namespace sharp::client
