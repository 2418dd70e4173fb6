#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "support/fake_verbs.hpp"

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

// As lstopo would write it, with 16 cores to a socket, in one NUMA node or two.
inline std::string dgx_topology(unsigned nodes_per_socket = 1) {
  const auto open = [](const char* type, unsigned index, std::uint64_t cpus, unsigned nodes) {
    return fmt::format(
        "<object type=\"{0}\" os_index=\"{1}\" cpuset=\"{2:#010x}\" complete_cpuset=\"{2:#010x}\" "
        "nodeset=\"{3:#010x}\" complete_nodeset=\"{3:#010x}\">\n",
        type, index, cpus, nodes);
  };
  const std::string close = "</object>\n";
  const unsigned cores = 16 / nodes_per_socket;
  const unsigned ports = 6 / nodes_per_socket;
  const auto bits = [](unsigned count, unsigned index) {
    return ((1U << count) - 1) << (count * index);
  };
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n" +
                    open("Machine", 0, UINT32_MAX, bits(2 * nodes_per_socket, 0));
  for (unsigned node = 0; node < 2 * nodes_per_socket; ++node) {
    const unsigned socket = node / nodes_per_socket;
    if (node % nodes_per_socket == 0) {
      xml += open("Package", socket, bits(16, socket), bits(nodes_per_socket, socket));
    }
    xml += open("Group", node, bits(cores, node), 1U << node);
    xml += open("NUMANode", node, bits(cores, node), 1U << node) + close;
    for (unsigned core = node * cores; core < (node + 1) * cores; ++core) {
      xml += open("PU", core, 1U << core, 1U << node) + close;
    }
    for (unsigned port = node * ports; port < (node + 1) * ports; ++port) {
      xml += fmt::format(
          "<object type=\"PCIDev\" pci_busid=\"0000:{:02x}:00.0\" "
          "pci_type=\"0207 [15b3:1021] [15b3:0041] 00\">\n"
          "<object type=\"OSDev\" name=\"mlx5_{}\" osdev_type=\"3\"/>\n</object>\n",
          0x18 + 0x10 * port, port);
    }
    xml += (node + 1) % nodes_per_socket == 0 ? close + close : close;
  }
  return xml + close + "</topology>\n";
}

}  // namespace sharp::test
