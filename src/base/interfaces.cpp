#include "base/interfaces.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
// These must follow the C library's.
#include <linux/ethtool.h>
#include <linux/sockios.h>

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/rtnetlink.hpp"

namespace sharp {
namespace {

constexpr unsigned kMappedBits = 96;

// What rtnetlink says of an interface. sysfs would describe the namespace that mounted it.
struct NetworkDevice {
  std::string name;
  std::string kind;  // Empty for hardware.
  unsigned type = 0;
  unsigned flags = 0;
  unsigned master = 0;
  unsigned lower = 0;               // What it is stacked on, or the other end of a veth.
  bool is_lower_elsewhere = false;  // In another namespace.
};

using NetworkDevices = std::map<unsigned, NetworkDevice>;

NetworkDevice read_device(const ifinfomsg& head, Bytes attributes) {
  using rtnetlink::for_each_attribute;
  using rtnetlink::string_in;
  NetworkDevice device;
  device.type = head.ifi_type;
  device.flags = head.ifi_flags;
  for_each_attribute(attributes, [&](int type, Bytes value) {
    if (type == IFLA_IFNAME) device.name = string_in(value);
    if (type == IFLA_MASTER) device.master = load<unsigned>(value.data());
    if (type == IFLA_LINK) device.lower = load<unsigned>(value.data());
    if (type == IFLA_LINK_NETNSID) device.is_lower_elsewhere = true;
    if (type != IFLA_LINKINFO) return;
    for_each_attribute(value, [&](int nested, Bytes kind) {
      if (nested == IFLA_INFO_KIND) device.kind = string_in(kind);
    });
  });
  return device;
}

NetworkDevices list_network_devices() {
  NetworkDevices devices;
  rtnetlink::for_each_row<ifinfomsg>(RTM_GETLINK, [&](const ifinfomsg& head, Bytes attributes) {
    devices[static_cast<unsigned>(head.ifi_index)] = read_device(head, attributes);
  });
  return devices;
}

// The interfaces of the routes in `table` whose column `mask` is all zeros.
std::set<std::string> find_default_routes(const char* table, std::size_t name, std::size_t mask) {
  std::set<std::string> names;
  std::ifstream file(std::string("/proc/thread-self/net/") + table);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    const std::vector<std::string> columns(std::istream_iterator<std::string>(words), {});
    if (columns.size() > std::max(name, mask) &&
        columns[mask].find_first_not_of('0') == std::string::npos) {
      names.insert(columns[name]);
    }
  }
  return names;
}

template <class Reply>
Reply ask_driver(const std::string& name, std::uint32_t command) {
  Reply reply{};
  reply.cmd = command;
  ifreq request{};
  name.copy(std::data(request.ifr_name), IFNAMSIZ - 1);  // NOLINT(*-union-access)
  request.ifr_data = reinterpret_cast<char*>(&reply);    // NOLINT(*-union-access)
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0 ? reply : Reply{};
}

std::uint32_t megabits_of(const NetworkDevice& device) {
  const auto settings = ask_driver<ethtool_cmd>(device.name, ETHTOOL_GSET);
  const std::uint32_t speed = ethtool_cmd_speed(&settings);
  return speed == static_cast<std::uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

bool is_on_usb(const NetworkDevice& device) {
  const auto driver = ask_driver<ethtool_drvinfo>(device.name, ETHTOOL_GDRVINFO);
  return std::string_view(std::data(driver.bus_info)).starts_with("usb");
}

bool is_one_of(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

// NOLINTNEXTLINE(misc-no-recursion): the kernel allows interfaces only a few layers, and no loop.
Reach reach_of(unsigned index, const NetworkDevices& devices) {
  const auto found = devices.find(index);
  if (found == devices.end() || (found->second.flags & IFF_RUNNING) == 0) return Reach::down;
  const NetworkDevice& device = found->second;
  if ((device.flags & IFF_LOOPBACK) != 0) return Reach::loopback;
  if (is_one_of(device.kind, {"bridge", "bond", "team"})) {
    Reach best = Reach::this_host;
    for (const auto& [port, each] : devices) {
      if (each.master == index) best = std::max(best, reach_of(port, devices));
    }
    return device.kind == "bridge" && best == Reach::veth ? Reach::namespaces : best;
  }
  if (is_one_of(device.kind, {"vlan", "macvlan", "ipvlan", "macsec"})) {
    return device.is_lower_elsewhere ? Reach::network : reach_of(device.lower, devices);
  }
  if (is_one_of(device.kind, {"veth", "netkit"})) {
    return device.is_lower_elsewhere ? Reach::veth : Reach::this_host;
  }
  if (device.kind == "dummy") return Reach::this_host;
  if (device.kind == "openvswitch") return Reach::namespaces;  // Its ports cannot be told apart.
  if (!is_one_of(device.kind, {"", "ipoib", "dsa"})) return Reach::tunnel;
  return is_on_usb(device) ? Reach::link_local : Reach::network;
}

IpAddress host_in(const sockaddr* address) {
  return SocketAddress::from_bytes(
             {reinterpret_cast<const std::byte*>(address),
              address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6)})
      .value_or(SocketAddress())
      .host();
}

Subnet subnet_of(const ifaddrs& entry) {
  Subnet subnet{host_in(entry.ifa_addr), 0};
  const IpAddress mask = host_in(entry.ifa_netmask);
  for (std::size_t i = 0; i < mask.size(); ++i) {
    const bool is_mapping = subnet.is_ipv4() && i < kMappedBits / 8;
    subnet.prefix += is_mapping ? 8 : static_cast<unsigned>(std::popcount(mask[i]));
  }
  return subnet;
}

}  // namespace

bool Subnet::contains(const IpAddress& other) const {
  const auto [own, theirs] = std::ranges::mismatch(address, other);
  if (own == address.end()) return true;
  const auto equal_bits =
      8 * (own - address.begin()) + std::countl_zero(static_cast<std::uint8_t>(*own ^ *theirs));
  return static_cast<unsigned>(equal_bits) >= prefix;
}

bool Subnet::is_ipv4() const {
  return SocketAddress::ip(address, 0).family() == AF_INET;
}

bool Subnet::is_link_local() const {
  constexpr Subnet kIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 169, 254}, kMappedBits + 16};
  constexpr Subnet kIpv6{{0xfe, 0x80}, 10};
  return kIpv4.contains(address) || kIpv6.contains(address);
}

std::string Subnet::text() const {
  return fmt::format("{}/{}", SocketAddress::ip(address, 0).host_text(),
                     prefix - (is_ipv4() ? kMappedBits : 0));
}

std::string Interface::text() const {
  return fmt::format("{} ({})", name, subnet.text());
}

std::vector<Interface> find_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  const NetworkDevices devices = list_network_devices();
  const std::set<std::string> ipv4_gateways = find_default_routes("route", 0, 7);
  const std::set<std::string> ipv6_gateways = find_default_routes("ipv6_route", 9, 1);

  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr ||
        (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6)) {
      continue;
    }
    const std::string name = entry->ifa_name;
    const auto found = std::ranges::find(devices, name.substr(0, name.find(':')),
                                         [](const auto& each) { return each.second.name; });
    if (found == devices.end()) continue;
    const auto& [index, device] = *found;
    Interface& added = interfaces.emplace_back(
        Interface{name, index, subnet_of(*entry), reach_of(index, devices)});
    if (added.reach <= Reach::loopback) continue;
    if (added.reach == Reach::network) added.megabits = megabits_of(device);
    added.is_infiniband = device.type == ARPHRD_INFINIBAND;
    if (added.subnet.is_link_local()) {
      added.reach = std::min(added.reach, Reach::link_local);
    } else if ((added.subnet.is_ipv4() ? ipv4_gateways : ipv6_gateways).contains(device.name)) {
      added.has_default_route = true;
      if (added.reach != Reach::tunnel) added.reach = Reach::network;
    }
  }
  return interfaces;
}

}  // namespace sharp
