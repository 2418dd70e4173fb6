#pragma once

#include <array>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/non_movable.hpp"
#include "driver.hpp"

// The decisions that NCCL makes around a plugin. Each comment names the file of NCCL's source that
// the rule was read from. Where NCCL would fail, the model throws.
namespace sharp::test {

struct NcclRelease {
  const char* name;
  int interface_version;
  int default_references;  // Of NCCL_NET_PLUGIN_REF_COUNT.
  bool forgets_plugin;     // Unloading erases its name.
  bool merges_ib_devices;  // Its own RDMA plugins enter the topology before ours.
  bool compares_device_counts;
};

inline constexpr std::array kNcclReleases{NcclRelease{"2.24.3", 9, 1, false, false, false},
                                          NcclRelease{"2.27.7", 10, 1, true, false, false},
                                          NcclRelease{"2.28.9", 11, 0, true, false, false},
                                          NcclRelease{"2.29.7", 11, 0, true, true, false},
                                          NcclRelease{"2.30.7", 12, 0, false, true, true}};

// Sets the NCCL_ variables that docs/nccl.md tells a user to export.
void apply_documented_settings();

// Those that NCCL_ALGO leaves for a collective, in lower case, on nodes without NVSwitch. CollNet
// is unusable on one node, and for an operation that the plugin cannot do.
std::set<std::string> find_algorithms(const std::string& collective, bool is_collnet_usable);

// NCCL in one process.
class Nccl : NonMovable {
 public:
  class Communicator : NonMovable {
   public:
    // Collective.
    Communicator(Nccl& nccl, NcclJob& job, std::size_t rank);
    ~Communicator();

    // Null if NCCL has fallen back on a network of its own.
    const Plugin* plugin() const { return plugin_.get(); }
    // The kind of memory in which NCCL puts the buffers for a device.
    int pointer_kind(std::size_t device) const;

   private:
    Nccl* nccl_;
    std::unique_ptr<Plugin> plugin_;
  };

  // `ib_devices` are the names under which NCCL's own plugins offer GPUDirect RDMA.
  explicit Nccl(const NcclRelease& release, std::set<std::string> ib_devices = {});

 private:
  NcclRelease release_;
  std::set<std::string> ib_devices_;
  std::string plugin_name_;
  int references_;
};

}  // namespace sharp::test
