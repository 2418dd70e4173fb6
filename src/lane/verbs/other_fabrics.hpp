#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include "base/status.hpp"
#include "lane/verbs/options.hpp"

namespace sharp::verbs {

inline constexpr std::array kFabricsWithoutVerbs{"cxi", "bxi", "gni"};  // Slingshot, BXI and Aries.

// `classes` is /sys/class.
inline bool has_devices(const std::filesystem::path& classes, const char* kind) {
  std::error_code error;
  return std::filesystem::directory_iterator(classes / kind, error) !=
         std::filesystem::directory_iterator();
}

inline bool has_fabric(const std::filesystem::path& classes) {
  return has_devices(classes, "infiniband") ||
         std::ranges::any_of(kFabricsWithoutVerbs,
                             [&](const char* kind) { return has_devices(classes, kind); });
}

// Throws Error(Status::unsupported) if the lane is not to be opened. That is so with `if_fastest`
// on a host whose fast network has an interface of its own, which an MPI uses and this lane cannot.
// Such a host may still have verbs, emulated or on a management network. `classes` is /sys/class.
inline void check_use(Use use, const std::filesystem::path& classes) {
  namespace fs = std::filesystem;
  if (use == Use::always) return;
  if (use == Use::never) throw Error(Status::unsupported, "all members are on one host");
  if (use == Use::beside_fabric) {
    throw Error(Status::unsupported, "the inner provider is faster on its own fabric");
  }

  const auto leave_to_owner = [](std::string_view fabric) {
    throw Error(Status::unsupported, "the owner's transport may be faster on this host's {}",
                fabric);
  };
  for (const char* fabric : kFabricsWithoutVerbs) {
    if (has_devices(classes, fabric)) leave_to_owner(fabric);
  }
  // Omni-Path and its predecessor, EFA and usNIC.
  constexpr std::array<std::string_view, 4> kDrivers{"hfi1", "ib_qib", "efa", "enic"};
  std::error_code error;
  fs::directory_iterator device(classes / "infiniband", error);
  if (device == fs::directory_iterator()) {
    throw Error(Status::unsupported, "there is no RDMA device");
  }
  for (; device != fs::directory_iterator(); device.increment(error)) {
    const std::string driver = fs::read_symlink(device->path() / "device/driver", error).filename();
    if (std::ranges::count(kDrivers, driver) > 0) leave_to_owner(driver);
  }
}

}  // namespace sharp::verbs
