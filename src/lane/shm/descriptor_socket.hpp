#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/descriptor.hpp"

namespace sharp::shm {

// What goes with a segment's descriptor.
struct Handshake {
  std::uint64_t sender;  // The address of its DescriptorSocket.
  std::uint64_t outbox;  // Where in the segment it writes to the receiver.
};

// Passes segments between the processes of one user, over a socket in the abstract namespace.
// That leaves no file behind and, unlike opening /proc/PID/fd, needs no ptrace right.
class DescriptorSocket {
 public:
  struct Received {
    Handshake handshake;
    Descriptor segment;
    Descriptor heap;  // If it has one.
  };

  // Throws Error.
  explicit DescriptorSocket(std::uint64_t address);

  std::uint64_t address() const { return address_; }

  enum class Delivery : std::uint8_t {
    made,
    again,    // The system has no room for it just now.
    refused,  // No socket has that address.
  };

  // Queues the descriptors at another socket, whose owner need not be polling. Throws Error.
  static Delivery send(std::uint64_t to, const Handshake& handshake, const Descriptor& segment,
                       const Descriptor& heap = {});

  // Whether the endpoint that had this address is known to have closed.
  static bool is_vacant(std::uint64_t address);

  // Whether receive() may have anything to do. It takes one system call, and no descriptor.
  bool has_pending() const;

  // Calls `take` with each handshake that has arrived. Throws Error, and so may `take`. That
  // handshake then stays queued for the next call, unless the status is Status::invalid.
  void receive(const std::function<void(const Received&)>& take);

 private:
  bool accept();

  std::uint64_t address_;
  Descriptor listener_;
  std::vector<Descriptor> connections_;  // Accepted, and not yet heard from.
};

}  // namespace sharp::shm
