#include "lane/verbs/ports.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <tuple>

#include "base/parse.hpp"

namespace sharp::verbs {
namespace {

// Lower is better. RoCE v2 can be routed, and link-local addresses cannot.
int rank_of(const ibv_gid_entry& entry) {
  constexpr std::array<std::uint8_t, 12> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  const auto& raw = entry.gid.raw;
  const bool is_ipv4 = std::memcmp(raw, kIpv4Prefix.data(), kIpv4Prefix.size()) == 0;
  const bool is_link_local =
      is_ipv4 ? raw[12] == 169 && raw[13] == 254 : raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? 4 : 0) + (is_link_local ? 2 : 0) +
         (is_ipv4 ? 0 : 1);
}

// Tables have gaps, and in a container entries that belong to other namespaces.
std::optional<ibv_gid_entry> choose_gid(Verbs& verbs, const Port& port, const Options& options) {
  std::optional<ibv_gid_entry> best;
  for (std::uint32_t index = 0; std::cmp_less(index, port.attr.gid_tbl_len) && index <= UINT8_MAX;
       ++index) {
    ibv_gid_entry entry{};
    if (options.gid_index.value_or(index) != index ||
        verbs.query_gid(port.device.get(), port.number, index, entry) != 0) {
      continue;
    }
    if (entry.gid_type == IBV_GID_TYPE_IB) return entry;
    if (!best || rank_of(entry) < rank_of(*best)) best = entry;
  }
  return best;
}

bool is_listed(const Options& options, const std::string& device,
               std::optional<std::uint8_t> port) {
  return options.ports.empty() || std::ranges::any_of(options.ports, [&](const PortName& name) {
           return name.device == to_lower(device) && (!port || name.port.value_or(*port) == *port);
         });
}

void add_ports(Verbs& verbs, const Options& options, const std::string& device,
               std::vector<Port>& ports, std::vector<std::string>& problems) {
  Port port{};
  port.device = own(verbs, verbs.open_device(device), "ibv_open_device");
  check(verbs.query_device(port.device.get(), port.limits), "ibv_query_device");
  if (port.limits.max_srq == 0) throw Error(Status::unsupported, "it has no shared receive queues");

  for (unsigned number = 1; number <= port.limits.phys_port_cnt; ++number) {
    port.number = static_cast<std::uint8_t>(number);
    port.name = fmt::format("{}:{}", device, number);
    if (!is_listed(options, device, port.number)) continue;
    check(verbs.query_port(port.device.get(), port.number, port.attr), "ibv_query_port");
    if (port.attr.state != IBV_PORT_ACTIVE) {
      problems.push_back(port.name + " is not active");
    } else if (const auto gid = choose_gid(verbs, port, options)) {
      port.gid = *gid;
      ports.push_back(port);
    } else {
      problems.push_back(port.name + (options.gid_index ? " has no GID at FI_SHARP_VERBS_GID"
                                                        : " has no usable GID"));
    }
  }
}

// The codes for speeds rise with the speed. Those for widths 1, 4, 8, 12 and 2 do not.
auto merit(const Port& port) {
  const int width = port.attr.active_width == 16 ? 3 : 2 * port.attr.active_width;
  return std::tuple(port.attr.link_layer == IBV_LINK_LAYER_INFINIBAND, -rank_of(port.gid),
                    port.attr.active_speed, width);
}

}  // namespace

std::vector<Port> choose_ports(Verbs& verbs, const Options& options) {
  std::vector<std::string> devices = verbs.device_names();
  if (devices.empty()) throw Error(Status::unsupported, "there is no RDMA device");
  std::ranges::sort(devices);

  std::vector<Port> ports;
  std::vector<std::string> problems;
  for (const std::string& device : devices) {
    try {
      if (is_listed(options, device, std::nullopt)) {
        add_ports(verbs, options, device, ports, problems);
      }
    } catch (const Error& error) {
      problems.push_back(fmt::format("{}: {}", device, error.what()));
    }
  }
  if (ports.empty() && problems.empty()) {
    throw Error(Status::invalid, "FI_SHARP_VERBS_PORTS names no port of {}",
                fmt::join(devices, ", "));
  }
  if (ports.empty()) throw Error(Status::unreachable, "{}", fmt::join(problems, "; "));

  // A slower port would hold back its equal share of each transfer.
  if (options.ports.empty()) {
    const auto best = merit(*std::ranges::max_element(ports, {}, merit));
    std::erase_if(ports, [&](const Port& port) { return merit(port) != best; });
  }
  if (options.use == Use::if_fastest && ports.size() > kMaxRails) {
    throw Error(Status::unsupported, "the owner can use all {} ports, and the lane only {}",
                ports.size(), kMaxRails);
  }
  ports.resize(std::min(ports.size(), kMaxRails));
  return ports;
}

}  // namespace sharp::verbs
