#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "aggregation/options.hpp"
#include "base/platform.hpp"

namespace sharp::aggregator {

// For payloads. Everything else takes TCP.
enum class Transport : std::uint8_t { automatic, tcp, verbs };

struct Limits {
  std::size_t memory = 0;
  std::size_t sessions = 1024;
  std::size_t connections = 65536;
  std::size_t handshakes = 1024;
  Duration handshake_time = std::chrono::seconds(10);
};

struct ServeOptions {
  aggregation::Address listen;
  std::string list_file;
  std::size_t threads = 1;
  std::optional<std::uint32_t> megabits;
  Transport transport = Transport::automatic;
  Duration drain_time = std::chrono::seconds(30);
  Limits limits;
};

struct StatusOptions {
  aggregation::Address address;
  bool json = false;
};

// The command line asked for help or was wrong, and has been answered.
struct Exit {
  int code = 0;
};

std::variant<Exit, ServeOptions, StatusOptions> parse_options(int argc, char** argv);

}  // namespace sharp::aggregator
