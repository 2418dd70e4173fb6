#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/client.hpp"

namespace sharp::nccl {

// A domain of the provider, as NCCL sees it. The net and CollNet plugins list the same ones.
struct Device {
  // For an endpoint on it, which one thread at a time may use.
  client::ClientOptions options(std::uint64_t caps) const;

  // NCCL merges devices of one name, and gives ours the GPUDirect flag of its own. So this is never
  // the name of the hardware.
  std::string name;
  std::string domain;
  std::string verbs_ports;  // Those that CollNet may use.
  std::string pci_path;     // Empty if it is virtual.
  int megabits = 0;
};

// Found at the first call, and kept. Throws if there are none.
const std::vector<Device>& devices();

// Throws Failure for a bad index.
const Device& device_at(int index);

}  // namespace sharp::nccl
