#include "lane/verbs/ports.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

#include "base/parse.hpp"

namespace sharp::verbs {
namespace {

// Lower is better. RoCE v2 can be routed, and link-local addresses cannot.
int rank_of(const ibv_gid_entry& entry) {
  if (entry.gid_type == IBV_GID_TYPE_IB) return 0;
  const auto raw = load<Gid>(&entry.gid);
  const bool is_link_local =
      is_ipv4(raw) ? raw[12] == 169 && raw[13] == 254 : raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? 4 : 0) + (is_link_local ? 2 : 0) +
         (is_ipv4(raw) ? 0 : 1);
}

// Tables have gaps, and in a container entries that belong to other namespaces.
bool choose_gid(Verbs& verbs, const Options& options, Port& port) {
  bool found = false;
  for (std::uint32_t index = 0; std::cmp_less(index, port.attr.gid_tbl_len) && index <= UINT8_MAX;
       ++index) {
    ibv_gid_entry entry{};
    if (options.gid_index.value_or(index) != index ||
        verbs.query_gid(port.device.get(), port.number, index, entry) != 0) {
      continue;
    }
    if (!std::exchange(found, true) || rank_of(entry) < rank_of(port.gid)) port.gid = entry;
    if (rank_of(port.gid) == 0) break;
  }
  return found;
}

// Two limited members of a partition cannot talk, so the first full membership is best.
bool choose_pkey(Verbs& verbs, const Options& options, Port& port) {
  port.pkey = 0;
  for (std::uint16_t index = 0; index < port.attr.pkey_tbl_len && port.pkey < kFullMember;
       ++index) {
    std::uint16_t key = 0;
    check(verbs.query_pkey(port.device.get(), port.number, index, key), "ibv_query_pkey");
    const int partition = key % kFullMember;
    if (partition == 0 || options.pkey.value_or(key) % kFullMember != partition) continue;
    if (port.pkey == 0 || key >= kFullMember) {
      port.pkey = key;
      port.pkey_index = index;
    }
  }
  return port.pkey != 0;
}

bool is_listed(const Options& options, const std::string& device,
               std::optional<std::uint8_t> port) {
  const std::vector<PortName>& names = options.ports.empty() ? options.candidates : options.ports;
  return names.empty() || std::ranges::any_of(names, [&](const PortName& name) {
           return name.device == to_lower(device) && (!port || name.port.value_or(*port) == *port);
         });
}

auto merit(const Port& port) {
  return std::tuple(port.is_infiniband(), -rank_of(port.gid), port.rate());
}

// Goes from all the ports of a host to those of one endpoint, and notes why it drops each.
class PortChooser {
 public:
  PortChooser(Verbs& verbs, const Options& options, PortSurvey& survey)
      : verbs_(&verbs), options_(&options), survey_(&survey) {}

  void find_ports();
  void keep_fastest();
  std::vector<Port> take_share(const Placement& placement);

 private:
  struct Candidate {
    Port port;
    std::string device;
    bool shares_adapter;
    bool is_up;
  };

  void add_ports(const DeviceInfo& device, bool shares_adapter);
  void note_unused(const std::string& name, std::string why) {
    survey_->unused.push_back({"unused port", name, std::move(why)});
  }
  void note_problem(const std::string& name, const std::string& why) {
    problems_.push_back(fmt::format("{} {}", name, why));
    note_unused(name, "it " + why);
  }
  const char* why_unlisted() const {
    return options_->ports.empty() ? "the application does not allow it"
                                   : "FI_SHARP_VERBS_PORTS does not name it";
  }

  Verbs* verbs_;
  const Options* options_;
  PortSurvey* survey_;
  std::vector<Candidate> candidates_;
  std::vector<std::string> problems_;
  bool has_suitable_device_ = false;
};

void PortChooser::find_ports() {
  std::vector<DeviceInfo> devices = verbs_->devices();
  if (devices.empty()) throw Error(Status::unsupported, "there is no RDMA device");
  std::ranges::sort(devices, [](const DeviceInfo& a, const DeviceInfo& b) {
    return ::strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });

  std::vector<std::string> names;
  for (const DeviceInfo& device : devices) {
    names.push_back(device.name);
    try {
      add_ports(device, !device.adapter.empty() &&
                            std::ranges::count(devices, device.adapter, &DeviceInfo::adapter) > 1);
    } catch (const Error& error) {
      has_suitable_device_ = true;
      note_problem(device.name, fmt::format("cannot be used ({})", error.what()));
    }
  }

  if (std::ranges::any_of(candidates_, &Candidate::is_up)) return;
  const bool are_named = !options_->ports.empty();
  if (!problems_.empty()) {
    throw Error(has_suitable_device_ || are_named ? Status::unreachable : Status::unsupported, "{}",
                fmt::join(problems_, "; "));
  }
  throw Error(are_named ? Status::invalid : Status::unsupported, "{} no port of {}",
              are_named ? "FI_SHARP_VERBS_PORTS names" : "the application allows",
              fmt::join(names, ", "));
}

void PortChooser::add_ports(const DeviceInfo& device, bool shares_adapter) {
  if (!is_listed(*options_, device.name, std::nullopt)) {
    return note_unused(device.name, why_unlisted());
  }
  if (device.transport != IBV_TRANSPORT_IB) {  // RoCE has that transport too.
    return note_problem(device.name, device.transport == IBV_TRANSPORT_IWARP
                                         ? "is iWARP, which connects only through rdma_cm"
                                         : "is neither InfiniBand nor RoCE");
  }
  Port port{};
  port.path = options_->path;
  port.device = own(*verbs_, verbs_->open_device(device.name), "ibv_open_device");
  check(verbs_->query_device(port.device.get(), port.limits), "ibv_query_device");
  if (port.limits.max_srq == 0) return note_problem(device.name, "has no shared receive queues");
  has_suitable_device_ = true;

  for (unsigned number = 1; number <= port.limits.phys_port_cnt; ++number) {
    port.number = static_cast<std::uint8_t>(number);
    port.name = fmt::format("{}:{}", device.name, number);
    if (!is_listed(*options_, device.name, port.number)) {
      note_unused(port.name, why_unlisted());
      continue;
    }
    check(verbs_->query_port(port.device.get(), port.number, port.attr), "ibv_query_port");
    const char* problem = nullptr;
    if (port.attr.state != IBV_PORT_ACTIVE) {
      problem = "is not active";
    } else if (!choose_gid(*verbs_, *options_, port)) {
      problem = options_->gid_index ? "has no GID at FI_SHARP_VERBS_GID" : "has no usable GID";
    } else if (!choose_pkey(*verbs_, *options_, port)) {
      problem =
          options_->pkey ? "is not in the partition of FI_SHARP_VERBS_PKEY" : "is in no partition";
    }
    if (problem != nullptr) note_problem(port.name, problem);
    candidates_.push_back({port, device.name, shares_adapter, problem == nullptr});
  }
}

// A slower port would hold back its equal share of each transfer. So would one that shares a PCIe
// slot, like a DGX's storage ports, but those are dropped only if enough others are left. A port
// that is down keeps its place if it is like the fast ones, so that hosts number theirs alike.
void PortChooser::keep_fastest() {
  const Port best = std::ranges::max_element(candidates_, {}, [](const Candidate& each) {
                      return std::pair(each.is_up, merit(each.port));
                    })->port;
  const auto is_fast_alone = [&](const Candidate& each) {
    return each.is_up && merit(each.port) == merit(best) && !each.shares_adapter;
  };
  const bool can_spare =
      std::cmp_greater_equal(std::ranges::count_if(candidates_, is_fast_alone), kMaxRails);

  std::erase_if(candidates_, [&](const Candidate& each) {
    const Port& port = each.port;
    std::string why;
    if (port.is_infiniband() != best.is_infiniband()) {
      why = fmt::format("{} is InfiniBand", best.name);
    } else if (each.is_up && rank_of(port.gid) != rank_of(best.gid)) {
      why = fmt::format("{} has a better kind of GID", best.name);
    } else if (each.is_up && port.rate() != best.rate()) {
      why = fmt::format("at {:g} Gb/s it is slower than {}", port.rate() / 1e3, best.name);
    } else if (each.shares_adapter && can_spare) {
      why = "it shares its adapter, and other ports have one each";
    } else {
      return port.limits.vendor_part_id != best.limits.vendor_part_id && !each.is_up;
    }
    if (each.is_up) note_unused(port.name, why);
    return true;
  });
}

std::vector<Port> PortChooser::take_share(const Placement& placement) {
  const auto up = static_cast<std::size_t>(std::ranges::count_if(candidates_, &Candidate::is_up));
  // Ports that are named are all used, if they can be.
  const bool has_choice = placement.distance && up > (options_->ports.empty() ? 1 : kMaxRails);
  const ibv_gid first = std::ranges::find_if(candidates_, &Candidate::is_up)->port.gid.gid;
  bool may_be_separate = false;
  std::vector<std::optional<Distance>> distances;
  for (auto& [port, device, shares_adapter, is_up] : candidates_) {
    port.position = static_cast<std::uint8_t>(distances.size());
    distances.emplace_back();
    if (!is_up) continue;
    distances.back() = port.distance = has_choice ? placement.distance(device) : Distance::local;
    survey_->host_rate += port.rate();
    may_be_separate |=
        !port.is_infiniband() || port.gid.gid.global.subnet_prefix != first.global.subnet_prefix;
  }

  const std::vector<std::size_t> share = spread_over(distances, placement.turn, may_be_separate);
  std::vector<Port> ports;
  ports.reserve(share.size());
  for (const std::size_t index : share) ports.push_back(candidates_[index].port);
  const Distance least = std::ranges::min_element(ports, {}, &Port::distance)->distance;
  for (Port& port : ports) port.is_near = port.distance == least;

  for (const Candidate& each : candidates_) {
    if (!each.is_up || std::ranges::count(share, each.port.position) > 0) continue;
    note_unused(each.port.name, each.port.distance > least
                                    ? "it is left to the ranks that are nearer to it"
                                    : "it is left to the host's other ranks");
  }
  return ports;
}

}  // namespace

// Both codes have one bit set. The speeds are those of data, from SDR to NDR.
std::uint32_t Port::rate() const {
  constexpr std::array<std::uint32_t, 9> kSpeeds{2000,  4000,  8000,  10000,
                                                 14000, 25000, 50000, 100000};
  constexpr std::array<std::uint32_t, 9> kWidths{1, 4, 8, 12, 2};
  return kSpeeds[static_cast<std::size_t>(std::countr_zero(attr.active_speed))] *
         kWidths[static_cast<std::size_t>(std::countr_zero(attr.active_width))];
}

std::vector<Port> choose_ports(Verbs& verbs, const Options& options, const Placement& placement,
                               PortSurvey* survey) {
  PortSurvey unwanted;
  PortChooser chooser(verbs, options, survey != nullptr ? *survey : unwanted);
  chooser.find_ports();
  if (options.ports.empty()) chooser.keep_fastest();
  return chooser.take_share(placement);
}

bool is_ipv4(const Gid& gid) {
  constexpr std::array<std::uint8_t, 12> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kPrefix.begin(), kPrefix.end(), gid.begin());
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_ipv4(gid) ? ::inet_ntop(AF_INET, &gid[12], text.data(), text.size())
                      : ::inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

void describe_port(const Port& port, Findings& findings) {
  constexpr std::array kDistances{"near", "on this socket", "on another socket"};
  std::string why = fmt::format("{:g} Gb/s, {}, {}", port.rate() / 1e3,
                                port.is_infiniband() ? "InfiniBand" : "Ethernet",
                                kDistances[static_cast<std::size_t>(port.distance)]);
  if (!port.is_near) why += ", for peers that the nearer ports do not reach";
  if (port.is_infiniband()) {
    why += fmt::format(", {} member of partition {:#x}",
                       port.pkey >= kFullMember ? "full" : "limited", port.pkey % kFullMember);
  }
  findings.push_back({"port", port.name, why});

  const char* type = port.gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
  findings.push_back({"gid",
                      fmt::format("{} index {}, {}", port.name, port.gid.gid_index,
                                  to_string(load<Gid>(&port.gid.gid))),
                      port.is_infiniband() ? "InfiniBand" : type});
}

}  // namespace sharp::verbs
