#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "support/fake_verbs.hpp"
#include "support/scratch.hpp"
#include "topo/affinity.hpp"

// The devices and topologies of real kinds of host.
namespace sharp::test {

// An NDR port. Its subnet is both a prefix and, unless a test joins them, a network.
inline FakeFabric::Device infiniband_port(int host, int number, int subnet = 0) {
  const int lid = 1 + 16 * host + number;
  return {.name = fmt::format("mlx5_{}", number),
          .speed = 128,
          .gids = {{0, {IBV_GID_TYPE_IB, fmt::format("fe80:0:0:{:x}::{:x}", subnet, lid)}}},
          .lid = static_cast<std::uint16_t>(lid),
          .network = subnet,
          .host = host};
}

inline FakeFabric::Device roce_port(int host, int number, const std::string& ip, int network = 0) {
  return {.name = fmt::format("mlx5_{}", number),
          .gids = {{3, {IBV_GID_TYPE_ROCE_V2, "::ffff:" + ip}}},
          .network = network,
          .host = host};
}

// A DGX H100 has a port for each of its eight GPUs. Two more adapters, for storage and management,
// each have an InfiniBand port and an Ethernet port. mlx5_0 to mlx5_5 are on the first socket.
inline constexpr std::array kDgxComputePorts{0, 3, 4, 5, 6, 9, 10, 11};

inline std::vector<FakeFabric::Device> dgx_ports(int host, bool separate_rails = false) {
  std::vector<FakeFabric::Device> ports;
  for (int number = 11; number >= 0; --number) {
    const bool is_ethernet = number == 2 || number == 8;
    const bool is_compute = std::ranges::count(kDgxComputePorts, number) > 0;
    ports.push_back(is_ethernet ? roce_port(host, number, fmt::format("10.0.{}.1", number))
                                : infiniband_port(host, number, separate_rails ? number : 0));
    ports.back().adapter = std::to_string(is_ethernet ? number - 1 : number);
    if (!is_compute) ports.back().network = 100;
  }
  return ports;
}

// Its sysfs, as far as distances go, with 16 cores to a socket, in one NUMA node or two.
class DgxSysfs {
 public:
  explicit DgxSysfs(unsigned nodes_per_socket = 1) {
    const unsigned nodes = 2 * nodes_per_socket;
    for (unsigned port = 0; port < 12; ++port) {
      write(fmt::format("class/infiniband/mlx5_{}/device/local_cpulist", port), port * nodes / 12,
            32 / nodes);
    }
    for (unsigned core = 0; core < 32; ++core) {
      write(fmt::format("devices/system/cpu/cpu{}/topology/core_siblings_list", core), core / 16,
            16);
    }
  }

  Distance distance(const std::string& device, std::span<const unsigned> cores) const {
    return distance_to(device, cores, root_.path());
  }

 private:
  // The nth so many cores, and their second threads.
  void write(const std::string& name, unsigned nth, unsigned cores) const {
    const std::filesystem::path path = std::filesystem::path(root_.path()) / name;
    std::filesystem::create_directories(path.parent_path());
    const unsigned first = nth * cores;
    std::ofstream(path) << fmt::format("{}-{},{}-{}\n", first, first + cores - 1, first + 32,
                                       first + cores + 31);
  }

  Scratch root_;
};

}  // namespace sharp::test
