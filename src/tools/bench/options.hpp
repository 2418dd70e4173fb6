#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "client/rendezvous.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::bench {

using client::Clock;
using client::Rendezvous;
using client::Socket;

struct Options {
  std::string collective;
  std::size_t ranks = 2;
  std::size_t rank = 0;    // With a rendezvous.
  std::string rendezvous;  // HOST:PORT. Empty to start the ranks here.
  bool bind = true;
  double timeout = 60;  // Seconds.
  bool json = false;

  std::vector<std::size_t> sizes;  // In bytes.
  std::string type = "float";
  std::string op = "sum";
  bool in_place = false;
  bool registers = false;
  bool overlaps = false;
  std::size_t batches = 9;
  std::size_t iterations = 0;  // Calls in a batch. Zero picks them by time.
  std::string against;
  std::vector<std::string> against_settings;  // Each NAME=VALUE.
  std::size_t against_max_size = SIZE_MAX;

  bool is_ping_pong() const { return collective == "pingpong"; }
  bool is_doctor() const { return collective == "doctor"; }
  // Valid only if `collective` names one of the nine.
  fi_collective_op operation() const;
  // This rank's part of the collective. The root is rank 0.
  tools::Exercise make_exercise(fi_collective_op which, std::size_t count) const;
  // How many times `count` elements the larger buffer of that collective holds.
  std::size_t sections(fi_collective_op which) const;
  client::RendezvousOptions rendezvous_options() const;
};

// The options, or the exit status once help or an error has been printed.
std::variant<Options, int> parse_options(int argc, const char* const* argv);

}  // namespace sharp::bench
