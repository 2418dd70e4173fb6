#include "nccl/hardware.hpp"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "base/parse.hpp"

namespace sharp::nccl {
namespace {

using Path = std::filesystem::path;

// Each of these gives an empty value for what is absent.

std::vector<std::string> list_folder(const Path& folder) {
  std::error_code absent;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

template <class Value>
Value read_first_word(const Path& file) {
  Value value{};
  std::ifstream(file) >> value;
  return value;
}

std::string find_pci_path(const Path& folder) {
  std::error_code absent;
  return std::filesystem::canonical(folder / "device", absent);
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): the kernel allows interfaces only a few layers.
Nic find_interface_nic(const std::string& interface) {
  constexpr std::string_view kLower = "lower_";
  const Path folder = Path("/sys/class/net") / interface;
  Nic nic{find_pci_path(folder), read_first_word<int>(folder / "speed")};
  for (const std::string& name : list_folder(folder)) {
    if (!nic.pci_path.empty()) break;
    if (!name.starts_with(kLower)) continue;
    nic.pci_path = find_interface_nic(name.substr(kLower.size())).pci_path;
  }
  return nic;
}

std::vector<RdmaPort> find_active_rdma_ports() {
  constexpr int kActive = 4;  // The file holds "4: ACTIVE".
  const Path devices = "/sys/class/infiniband";
  std::vector<RdmaPort> ports;
  for (const std::string& device : list_folder(devices)) {
    for (const std::string& name : list_folder(devices / device / "ports")) {
      const Path port = devices / device / "ports" / name;
      int number = 0;
      if (parse_number(name, 1, INT_MAX, number) &&
          read_first_word<int>(port / "state") == kActive) {
        ports.push_back({device, number, find_pci_path(devices / device),
                         read_first_word<std::string>(port / "gid_attrs/ndevs/0")});
      }
    }
  }
  return ports;
}

}  // namespace sharp::nccl
