#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/findings.hpp"
#include "lane/verbs/options.hpp"
#include "lane/verbs/placement.hpp"
#include "lane/verbs/verbs.hpp"

namespace sharp::verbs {

using Gid = std::array<std::uint8_t, 16>;

inline constexpr std::uint16_t kFullMember = 0x8000;  // In a partition key.

struct Port {
  std::string name;  // Such as "mlx5_0:1".
  std::shared_ptr<ibv_context> device;
  std::uint8_t number;
  ibv_device_attr limits;
  ibv_port_attr attr;
  ibv_gid_entry gid;
  std::uint16_t pkey;
  std::uint16_t pkey_index;
  PathOptions path;
  std::uint8_t position;  // Among the host's fast ports, those that are down included.
  Distance distance;
  bool is_near;  // No port of this endpoint is nearer. The others are for when these do not reach.

  bool is_infiniband() const { return attr.link_layer == IBV_LINK_LAYER_INFINIBAND; }
  // In Mb/s, or zero if it is not known.
  std::uint32_t rate() const;
};

// What else choose_ports has found on the host.
struct PortSurvey {
  std::uint32_t host_rate = 0;  // Of all its fast ports, in Mb/s.
  Findings unused{};
};

// The ports to open: of those that the options name, or else of the fastest active candidates of
// one link layer, the ones that spread_over() gives. Throws Error; with Status::unsupported if the
// host has no device that the lane could ever use.
std::vector<Port> choose_ports(Verbs& verbs, const Options& options,
                               const Placement& placement = {}, PortSurvey* survey = nullptr);

bool is_ipv4(const Gid& gid);
std::string to_string(const Gid& gid);
void describe_port(const Port& port, Findings& findings);

}  // namespace sharp::verbs
