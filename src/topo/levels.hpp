#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sharp {

// The outermost boundary between two ranks. A message that crosses one crosses those before it too.
enum class Level : std::uint8_t { none, cache, node, socket, host };

// What a level within a host adds to the costs of the lane.
struct LevelType {
  Level level;
  const char* name;
  std::uint64_t latency_ns;
  std::uint64_t message_ns;  // For the reader's cache misses.
  std::uint64_t byte_ps;     // To one reader.
  std::uint64_t port_ps;     // What a byte takes of the link that all of a domain's cores share.
};

// Innermost first. The costs are estimates for servers of AMD and Intel, whose links between dies
// and sockets carry 40 to 60 GB/s each way. A change needs a new WireupHead::kWireVersion.
inline constexpr auto kLevels = std::to_array<LevelType>({
    {Level::cache, "L3 cache", 100, 10, 25, 25},
    {Level::node, "NUMA node", 130, 10, 30, 15},
    {Level::socket, "socket", 300, 20, 60, 15},
});

constexpr std::size_t index(Level level) {
  return static_cast<std::size_t>(level) - 1;
}

// The domain that a rank is pinned to at each of kLevels, or 0 where it is not confined to one. The
// numbers need only differ between the domains of one host.
using Locality = std::array<std::uint32_t, kLevels.size()>;

}  // namespace sharp
