#pragma once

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
enum class Use : std::uint8_t { always, if_fastest, never };

struct Options {
  // In peers. Twice the fan-in of the widest algorithm, and few enough to stay in a device's cache.
  std::size_t max_connections = 32;
  std::vector<PortName> ports{};  // Empty for all that are active.
  std::optional<std::uint8_t> gid_index{};
  // The most memory that stays registered without being StableMemory. Zero turns that cache off.
  std::size_t cache_bytes = 1024 * MiB;
  Use use = Use::always;
};

}  // namespace sharp::verbs
