#pragma once

#include <string>
#include <vector>

// What the kernel says, in sysfs, of this host's network hardware.
namespace sharp::nccl {

struct Nic {
  std::string pci_path;  // Empty if it is virtual.
  int megabits = 0;      // Not positive if unknown.
};

// For a bond, bridge or VLAN, the path is that of the first NIC beneath it.
Nic find_interface_nic(const std::string& interface);

struct RdmaPort {
  std::string name() const { return device + ':' + std::to_string(number); }

  std::string device;
  int number;
  std::string pci_path;
  std::string interface;  // Empty unless it is a port of RoCE.
};

// Sorted by name.
std::vector<RdmaPort> find_active_rdma_ports();

}  // namespace sharp::nccl
