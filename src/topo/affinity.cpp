#include "topo/affinity.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/parse.hpp"

namespace sharp {
namespace {

constexpr unsigned kMostCores = 8192;  // That Linux supports.

// Empty if there is no such list.
std::vector<unsigned> read_core_list(const std::string& path) {
  std::string text;
  std::ifstream(path) >> text;
  std::vector<unsigned> cores;
  if (!parse_core_list(text, kMostCores - 1, cores)) cores.clear();
  return cores;
}

}  // namespace

std::vector<unsigned> bound_cores() {
  std::array<cpu_set_t, kMostCores / CPU_SETSIZE> mask{};
  std::vector<unsigned> cores;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cores;
  for (unsigned core = 0; core < kMostCores; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) cores.push_back(core);
  }
  if (std::ssize(cores) >= ::sysconf(_SC_NPROCESSORS_ONLN)) cores.clear();
  return cores;
}

Distance distance_to(const std::string& device, std::span<const unsigned> cores,
                     const std::string& sysfs) {
  const auto has_a_core = [&](const std::vector<unsigned>& list) {
    return std::ranges::find_first_of(list, cores) != list.end();
  };
  const std::string folder = fmt::format("{}/class/infiniband/{}/device", sysfs, device);
  std::vector<unsigned> local = read_core_list(folder + "/local_cpulist");
  // A sub-function is a child of its PCI device.
  if (local.empty()) local = read_core_list(folder + "/../local_cpulist");
  if (local.empty() || has_a_core(local)) return Distance::local;
  const std::vector<unsigned> socket = read_core_list(
      fmt::format("{}/devices/system/cpu/cpu{}/topology/core_siblings_list", sysfs, local.front()));
  return has_a_core(socket) ? Distance::same_socket : Distance::other_socket;
}

}  // namespace sharp
