#include "nccl/devices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "nccl/errors.hpp"

namespace sharp::nccl {
namespace {

Device describe(const std::string& name, const fi_info& entry) {
  constexpr int kUsualMegabits = 10000;
  Device device{name, {}, 0};
  for (const char* kind : {"/sys/class/infiniband/", "/sys/class/net/"}) {
    std::error_code absent;
    const auto path = std::filesystem::canonical(kind + name + "/device", absent);
    if (!absent) device.pci_path = path;
  }
  if (entry.nic != nullptr && entry.nic->link_attr != nullptr) {
    device.megabits = static_cast<int>(entry.nic->link_attr->speed / 1'000'000);
  }
  if (device.megabits <= 0) std::ifstream("/sys/class/net/" + name + "/speed") >> device.megabits;
  if (device.megabits <= 0) device.megabits = kUsualMegabits;
  return device;
}

std::vector<Device> find_devices() {
  const auto list = client::find_entries(Device().options(FI_MSG | FI_TAGGED));
  std::vector<Device> found;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    const std::string name = entry->domain_attr->name;
    // NCCL would try to reach other hosts through these.
    const bool is_local = name == "lo" || name.starts_with("docker") || name.starts_with("virbr");
    if (is_local || std::ranges::count(found, name, &Device::name) > 0) continue;
    found.push_back(describe(name, *entry));
  }
  if (found.empty()) found.push_back(describe(list->domain_attr->name, *list));
  for (const Device& device : found) {
    log(LogLevel::info, fmt::format("using {} at {} Mb/s", device.name, device.megabits).c_str());
  }
  return found;
}

}  // namespace

client::ClientOptions Device::options(std::uint64_t caps) const {
  return {.caps = caps, .cq_format = FI_CQ_FORMAT_MSG, .domain = name, .is_guest = true};
}

const std::vector<Device>& devices() {
  // NCCL's threads may outlive static destructors.
  static const auto* const found = new std::vector(find_devices());
  return *found;
}

const Device& device_at(int index) {
  require(index >= 0 && static_cast<std::size_t>(index) < devices().size(),
          "there is no such device");
  return devices()[static_cast<std::size_t>(index)];
}

}  // namespace sharp::nccl
