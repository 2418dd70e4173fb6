#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include "base/status.hpp"
#include "lane/verbs/options.hpp"

namespace sharp::verbs {

// Throws Error(Status::unsupported) if the lane is not to be opened. That is so with `if_fastest`
// on a host whose fast network has an interface of its own, which an MPI uses and this lane cannot.
// Such a host may still have verbs, emulated or on a management network. `classes` is /sys/class.
inline void check_use(Use use, const std::filesystem::path& classes) {
  namespace fs = std::filesystem;
  if (use == Use::always) return;
  if (use == Use::never) throw Error(Status::unsupported, "all members are on one host");

  const auto leave_to_owner = [](std::string_view fabric) {
    throw Error(Status::unsupported, "the owner's transport may be faster on this host's {}",
                fabric);
  };
  std::error_code error;
  for (const char* fabric : {"cxi", "bxi", "gni"}) {  // Slingshot, BXI and Aries.
    if (fs::directory_iterator(classes / fabric, error) != fs::directory_iterator()) {
      leave_to_owner(fabric);
    }
  }
  // Omni-Path and its predecessor, EFA and usNIC.
  constexpr std::array<std::string_view, 4> kDrivers{"hfi1", "ib_qib", "efa", "enic"};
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
