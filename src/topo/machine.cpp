#include "topo/machine.hpp"

#include <hwloc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "base/platform.hpp"
#include "base/shared_library.hpp"

namespace sharp {

// The header's inline helpers would need the library at link time, so none is used.
struct Machine::Hwloc : NonMovable {
  ~Hwloc() {
    if (topology != nullptr) hwloc_topology_destroy(topology);
  }

  SharedLibrary library{"libhwloc.so.15"};
  SHARP_IMPORT(hwloc_topology_init);
  SHARP_IMPORT(hwloc_topology_set_flags);
  SHARP_IMPORT(hwloc_topology_set_components);
  SHARP_IMPORT(hwloc_topology_set_all_types_filter);
  SHARP_IMPORT(hwloc_topology_set_type_filter);
  SHARP_IMPORT(hwloc_topology_load);
  SHARP_IMPORT(hwloc_topology_destroy);
  SHARP_IMPORT(hwloc_get_obj_by_depth);
  SHARP_IMPORT(hwloc_get_type_depth);
  SHARP_IMPORT(hwloc_bitmap_isset);
  SHARP_IMPORT(hwloc_bitmap_weight);
  hwloc_topology_t topology = nullptr;
};

Machine::Machine() : hwloc_(std::make_unique<Hwloc>()) {
  Hwloc& lib = *hwloc_;
  if (lib.hwloc_topology_init(&lib.topology) != 0) throw system_error("hwloc", errno);

  // hwloc reads only what is needed, from sysfs. Its x86 component would move the thread to every
  // core in turn, and the others start GPU drivers.
  for (const char* component :
       {"x86", "pci", "opencl", "cuda", "nvml", "rsmi", "levelzero", "gl"}) {
    lib.hwloc_topology_set_components(lib.topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      component);
  }
  lib.hwloc_topology_set_all_types_filter(lib.topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_L3CACHE}) {
    lib.hwloc_topology_set_type_filter(lib.topology, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  lib.hwloc_topology_set_type_filter(lib.topology, HWLOC_OBJ_GROUP,
                                     HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
  // Another rank may be on a socket that this rank's cgroup excludes.
  lib.hwloc_topology_set_flags(lib.topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);

  if (lib.hwloc_topology_load(lib.topology) != 0) {
    throw system_error("hwloc cannot read the topology", errno);
  }
}

Machine::~Machine() = default;

// Memory without cores of its own is a NUMA node too, and may span others. So the smallest counts.
Locality Machine::locate(std::span<const unsigned> cores) const {
  constexpr std::array<hwloc_obj_type_t, kLevels.size()> kTypes{
      HWLOC_OBJ_L3CACHE, HWLOC_OBJ_NUMANODE, HWLOC_OBJ_PACKAGE};
  const Hwloc& lib = *hwloc_;
  Locality locality{};
  for (std::size_t level = 0; level < kLevels.size(); ++level) {
    const int depth = lib.hwloc_get_type_depth(lib.topology, kTypes[level]);
    int fewest = INT_MAX;
    for (const hwloc_obj* domain = lib.hwloc_get_obj_by_depth(lib.topology, depth, 0);
         domain != nullptr; domain = domain->next_cousin) {
      const auto has = [&](unsigned core) {
        return lib.hwloc_bitmap_isset(domain->cpuset, core) != 0;
      };
      const int size = lib.hwloc_bitmap_weight(domain->cpuset);
      if (size >= fewest || !std::ranges::all_of(cores, has)) continue;
      fewest = size;
      locality[level] = domain->logical_index + 1;
    }
  }
  return locality;
}

}  // namespace sharp
