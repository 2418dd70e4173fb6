#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace sharp::verbs {

struct PortName {
  std::string device;  // In lower case.
  std::optional<std::uint8_t> port;
};

// An owner that brings its own transport may have a better network than the lane can use.
enum class Use : std::uint8_t { always, if_fastest, never, beside_fabric };

// What a connection asks of the network.
struct PathOptions {
  std::uint8_t service_level = 0;
  std::optional<std::uint8_t> traffic_class{};  // By default it depends on the kind of GID.
  // A try waits 4.096 us times 2 to this power. Eight tries of 2.1 s outlast a link that is down
  // for 10 s, and leave time to fail over to another rail within the default cutoff.
  std::uint8_t timeout = 19;
  std::uint8_t retries = 7;
  bool relaxed_ordering = true;  // Of PCIe writes into receive buffers.
};

struct Options {
  std::optional<std::size_t> max_connections{};  // In peers: see pool_size().
  std::vector<PortName> ports{};                 // Empty for all that are active.
  // Without `ports`, the fastest of these are used. Empty for all.
  std::vector<PortName> candidates{};
  std::optional<std::uint8_t> gid_index{};
  std::optional<std::uint16_t> pkey{};  // Its bit for full membership is ignored.
  PathOptions path{};
  // How long a link goes on trying to connect, once the network has failed it.
  std::chrono::nanoseconds recovery_time = std::chrono::seconds(30);
  // The most memory that stays registered without being StableMemory. Zero turns that cache off.
  std::size_t cache_bytes = 1024 * MiB;
  Use use = Use::always;
  bool owner_has_rdma = false;  // Its own transport uses an RDMA device.
  // The pool has at least so many places, or as many as the device allows.
  std::size_t least_connections = 0;
  // Whether a peer may connect before Lane::link has named it, as one whose join ends first does.
  // Otherwise each set-up link speaks only for the peer that was named with it.
  bool accepts_strangers = true;
};

}  // namespace sharp::verbs
