#include "nccl/devices.hpp"

#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <tuple>

#include "base/address_format.hpp"
#include "base/interface_choice.hpp"
#include "base/interface_filter.hpp"
#include "nccl/errors.hpp"
#include "nccl/hardware.hpp"
#include "nccl/name_filter.hpp"

namespace sharp::nccl {
namespace {

constexpr const char* kInterfaceSetting = "NCCL_SOCKET_IFNAME";
constexpr const char* kPortSetting = "NCCL_IB_HCA";
constexpr const char* kNoPort = "none";  // No device has this name.

std::string read_setting(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

[[noreturn]] void throw_nothing_left(const char* variable, std::string_view kind,
                                     const std::vector<std::string>& names,
                                     std::string_view advice = {}) {
  throw Failure(Result::invalid_argument,
                fmt::format("{}=\"{}\" leaves none of this host's {}: {}{}", variable,
                            read_setting(variable), kind, fmt::join(names, ", "), advice));
}

// A domain of the inner provider. It is an IP interface, an RDMA device, or for a provider such as
// shm neither.
struct Domain {
  bool has(const RdmaPort& port) const {
    return name == port.device || name == port.interface ||
           (interface_index != 0 && !nic.pci_path.empty() && nic.pci_path == port.pci_path);
  }

  std::string name;
  Nic nic{};
  unsigned interface_index = 0;
  bool is_rdma = false;
  Interface interface{};  // That of its best address.
};

Domain describe(const fi_info& entry, std::span<const RdmaPort> ports) {
  constexpr int kUsualMegabits = 10000;
  Domain domain{entry.domain_attr->name};
  const auto port = std::ranges::find(ports, domain.name, &RdmaPort::device);
  domain.is_rdma = port != ports.end();
  if (domain.is_rdma) {
    domain.nic.pci_path = port->pci_path;
  } else {
    domain.nic = find_interface_nic(domain.name);
    domain.interface_index = ::if_nametoindex(domain.name.c_str());
  }
  if (entry.nic != nullptr && entry.nic->link_attr != nullptr && domain.nic.megabits <= 0) {
    domain.nic.megabits = static_cast<int>(entry.nic->link_attr->speed / 1'000'000);
  }
  if (domain.nic.megabits <= 0) domain.nic.megabits = kUsualMegabits;
  return domain;
}

std::vector<Domain> find_domains(std::span<const RdmaPort> ports) {
  const auto list = client::find_entries(Device().options(FI_MSG | FI_TAGGED));
  const std::vector<Interface> interfaces = find_interfaces();
  std::vector<Domain> found;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    const std::string name = entry->domain_attr->name;
    // verbs may list a device a second time, for another transport.
    if (name.ends_with("-xrc") && !found.empty()) continue;
    if (std::ranges::count(found, name, &Domain::name) > 0) continue;
    found.push_back(describe(*entry, ports));
    const std::optional<SocketAddress> source = source_of(*entry);
    const Interface* holder = source ? find_holder(interfaces, source->host()) : nullptr;
    if (holder != nullptr) found.back().interface = *holder;
  }
  return found;
}

std::vector<RdmaPort> choose_ports(std::vector<RdmaPort> ports) {
  const NameFilter filter(read_setting(kPortSetting));
  std::erase_if(ports, [&](const auto& port) { return !filter.admits(port.device, port.number); });
  return ports;
}

// Higher is better. Among interfaces that are equally likely to lead to other hosts, it is the
// order in which NCCL chooses that of its own bootstrap, which is the only one known to reach them.
// NCCL goes by names. A faster one may be on a network that the others lack.
auto merit(const Domain& domain, bool is_set) {
  const std::string& name = domain.name;
  const bool nccl_avoids = name.starts_with("docker") || name.starts_with("virbr");
  return std::tuple(domain.interface.reach, !is_set && name.starts_with("ib"), !nccl_avoids,
                    domain.interface.subnet.is_ipv4(), ~domain.interface_index);
}

// NCCL 2.30 aborts if hosts differ in their numbers of CollNet devices, and hosts often differ in
// their interfaces. So several are listed only if the user has named them.
void keep_chosen_interfaces(std::vector<Domain>& domains, const std::vector<std::string>& names) {
  const std::string value = read_setting(kInterfaceSetting);
  const NameFilter filter(value.size() > 1 ? value : "");  // NCCL ignores a single character.
  std::erase_if(domains, [&](const Domain& domain) { return !filter.admits(domain.name); });
  if (domains.empty()) throw_nothing_left(kInterfaceSetting, "interfaces", names);
  if (filter.names_its_choice()) return;
  const auto by_merit = [&](const Domain& domain) { return merit(domain, value.size() > 1); };
  domains = {*std::ranges::max_element(domains, {}, by_merit)};
}

void keep_chosen(std::vector<Domain>& domains, std::span<const RdmaPort> ports) {
  std::vector<std::string> names;
  std::ranges::transform(domains, std::back_inserter(names), &Domain::name);
  if (domains.front().interface_index != 0) return keep_chosen_interfaces(domains, names);
  if (std::ranges::none_of(domains, &Domain::is_rdma)) return;
  std::erase_if(domains, [&](const Domain& domain) {
    return std::ranges::count(ports, domain.name, &RdmaPort::device) == 0;
  });
  if (!domains.empty()) return;
  throw_nothing_left(
      kPortSetting, "RDMA devices with an IP address", names,
      ". FI_SHARP_PEER_PROVIDER=tcp needs none, and CollNet can then use the others");
}

// NCCL gives each head GPU the device nearest to it, so where there are several, each keeps to its
// own NIC. A single device has to carry everything, and may use every port.
std::string list_verbs_ports(const Domain& domain, bool is_alone, std::vector<RdmaPort> ports) {
  const auto is_foreign = [&](const RdmaPort& port) { return !domain.has(port); };
  if (!is_alone && !std::ranges::all_of(ports, is_foreign)) std::erase_if(ports, is_foreign);
  std::vector<std::string> names;
  std::ranges::transform(ports, std::back_inserter(names), &RdmaPort::name);
  return names.empty() ? kNoPort : fmt::format("{}", fmt::join(names, ","));
}

std::vector<Device> find_devices() {
  const std::vector<RdmaPort> all_ports = find_active_rdma_ports();
  const std::vector<RdmaPort> ports = choose_ports(all_ports);
  std::vector<Domain> domains = find_domains(all_ports);
  // The provider lists only what FI_SHARP_IFACE leaves.
  if (!InterfaceFilter(read_setting("FI_SHARP_IFACE")).names_its_choice()) {
    keep_chosen(domains, ports);
  }

  std::vector<Device> found;
  for (const Domain& domain : domains) {
    const Device& device = found.emplace_back(
        Device{.name = "sharp-" + domain.name,
               .domain = domain.name,
               .verbs_ports = list_verbs_ports(domain, domains.size() == 1, ports),
               .pci_path = domain.nic.pci_path,
               .megabits = domain.nic.megabits});
    const std::string rdma = ports.empty() ? "" : ", with the RDMA ports " + device.verbs_ports;
    log(LogLevel::info,
        fmt::format("using {} at {} Mb/s{}", device.name, device.megabits, rdma).c_str());
  }
  log(LogLevel::info,
      "this replaces NCCL's own network: all traffic between nodes goes through host memory, "
      "without GPUDirect RDMA");
  return found;
}

}  // namespace

client::ClientOptions Device::options(std::uint64_t caps) const {
  const auto limit_ports = [ports = verbs_ports](client::Client& client) mutable {
    client::check(fi_control(&client.domain->fid, SHARP_DOMAIN_LIMIT_PORTS, ports.data()),
                  "fi_control");
  };
  return {.caps = caps,
          .cq_format = FI_CQ_FORMAT_MSG,
          .domain = domain,
          .before_enable = limit_ports,
          .is_guest = true};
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
