#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lane/verbs/options.hpp"
#include "lane/verbs/verbs.hpp"

namespace sharp::verbs {

// The most ports that a transfer is striped over.
inline constexpr std::size_t kMaxRails = 4;

struct Port {
  std::string name;  // Such as "mlx5_0:1".
  std::shared_ptr<ibv_context> device;
  std::uint8_t number;
  ibv_device_attr limits;
  ibv_port_attr attr;
  ibv_gid_entry gid;
};

// The ports to use: those that the options name, or else the fastest active ones of one link layer.
// Two hosts pair theirs up in this order. Throws Error; with Status::unsupported if there is simply
// no device.
std::vector<Port> choose_ports(Verbs& verbs, const Options& options);

}  // namespace sharp::verbs
