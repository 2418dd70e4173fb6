#include "prov/owner/multihomed_liveness.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/interface_choice.hpp"
#include "base/interface_filter.hpp"
#include "base/parse.hpp"

namespace sharp::prov {
namespace {

constexpr std::size_t kSampledHosts = 8;
constexpr Duration kLongestTrial = std::chrono::seconds(10);

std::uint64_t host_of(const MultihomedLiveness::Contact& member) {
  return load<std::uint64_t>(member.token.data());
}

std::span<const IpAddress> addresses_of(const MultihomedLiveness::Contact& member) {
  return std::span(member.addresses)
      .first(std::min<std::size_t>(member.count, member.addresses.size()));
}

// The address that stands for all of a host's, in the family of `address`.
IpAddress wildcard_like(IpAddress address) {
  const bool is_ipv4 = SocketAddress::ip(address, 0).family() == AF_INET;
  std::fill(is_ipv4 ? address.end() - 4 : address.begin(), address.end(), 0);
  return address;
}

// The name of an RDMA device is valid, and leaves the socket on all interfaces.
bool names_rdma_device(const std::string& setting) {
  return std::ranges::any_of(split(setting, ','), [](const std::string& name) {
    return !name.empty() && ::access(("/sys/class/infiniband/" + name).c_str(), F_OK) == 0;
  });
}

// Best first: the addresses of IPv4, or without any, the routable ones of IPv6.
std::vector<Interface> interfaces_to_listen_on(const std::string& setting) {
  const std::vector<Interface> all = find_interfaces();
  InterfaceFilter filter(setting);
  if (!setting.empty() && filter.select(all).empty()) {
    if (!names_rdma_device(setting)) {
      throw Error(Status::invalid, "{}",
                  describe_unusable("FI_SHARP_IFACE", setting, list_usable(all)));
    }
    filter = InterfaceFilter("");
  }
  std::vector<Interface> chosen = rank_interfaces(filter.select(all));
  const bool takes_loopback =
      filter.names_its_choice() && !chosen.empty() && chosen.front().reach == Reach::loopback;
  std::erase_if(chosen, [&](const Interface& each) {
    return (each.reach == Reach::loopback && !takes_loopback) ||
           (!each.subnet.is_ipv4() && each.subnet.is_link_local());
  });
  const auto is_ipv6 = [](const Interface& each) { return !each.subnet.is_ipv4(); };
  if (!std::ranges::all_of(chosen, is_ipv6)) std::erase_if(chosen, is_ipv6);
  return chosen;
}

}  // namespace

MultihomedLiveness::MultihomedLiveness(Platform& platform, const std::string& setting,
                                       std::optional<Duration> cutoff)
    : platform_(&platform),
      interfaces_(interfaces_to_listen_on(setting)),
      local_(platform, {}, cutoff) {
  own_.token = local_.address().host;
  own_.nonce = platform.random();
  if (interfaces_.empty() || !cutoff) return;

  const IpAddress& first = interfaces_.front().subnet.address;
  const bool is_confined =
      !setting.empty() && std::ranges::all_of(interfaces_, [&](const Interface& each) {
        return each.index == interfaces_.front().index;
      });
  remote_.emplace(platform, SocketAddress::ip(is_confined ? first : wildcard_like(first), 0),
                  cutoff);
  remote_->trust_other_hosts();
  own_.port = remote_->address().port;
  own_.closed_port = remote_->address().closed_port;
  for (const Interface& interface : interfaces_) {
    holders_[interface.subnet.address] = host_of(own_);
    if (own_.count < (is_confined ? 1 : own_.addresses.size())) {
      own_.addresses[own_.count++] = interface.subnet.address;
    }
  }
}

std::string MultihomedLiveness::describe_route(const LivenessAddress& other) const {
  const Contact* member = find_remote(other);
  if (member == nullptr) return {};
  std::vector<std::string> routes;
  for (const IpAddress& address : candidates(*member)) {
    const std::string far = SocketAddress::ip(address, 0).host_text();
    const std::optional<IpAddress> near = find_route_to(far);
    routes.push_back(near ? fmt::format("{}, seen from {}", far, describe_own_address(*near))
                          : far);
  }
  return routes.empty() ? "" : fmt::format(" (at {})", fmt::join(routes, ", and at "));
}

void MultihomedLiveness::learn(const Contact& member) {
  if (!remote_ || member.port == 0 || host_of(member) == host_of(own_)) return;
  members_[member.token] = member;
  for (const IpAddress& address : addresses_of(member)) {
    std::optional<HostId>& holder = holders_.try_emplace(address, host_of(member)).first->second;
    if (holder != host_of(member)) holder.reset();
  }
}

const MultihomedLiveness::Contact* MultihomedLiveness::find_remote(
    const LivenessAddress& other) const {
  const auto found = members_.find(other.host);
  return found != members_.end() ? &found->second : nullptr;
}

bool MultihomedLiveness::is_near(const IpAddress& address) const {
  return std::ranges::any_of(interfaces_,
                             [&](const Interface& own) { return own.subnet.contains(address); });
}

// Addresses behind a router are tried only if the hosts share no subnet.
std::vector<IpAddress> MultihomedLiveness::candidates(const Contact& member) const {
  std::vector<IpAddress> near;
  std::vector<IpAddress> routed;
  for (const IpAddress& address : addresses_of(member)) {
    if (holders_.at(address) != host_of(member)) continue;
    (is_near(address) ? near : routed).push_back(address);
  }
  return near.empty() ? routed : near;
}

// A join meets the members in the order of their ranks from this one on, so the samples of
// different hosts differ.
void MultihomedLiveness::add_peer(const LivenessAddress& other) {
  const Contact* member = find_remote(other);
  if (member == nullptr || sampled_.size() == kSampledHosts || hosts_[host_of(*member)].is_tried) {
    return;
  }
  sampled_.push_back(host_of(*member));
  start_trials(*member);
}

void MultihomedLiveness::start_trials(const Contact& member) {
  Host& host = hosts_[host_of(member)];
  host.is_tried = true;
  for (const IpAddress& address : candidates(member)) {
    if (!is_near(address)) ++host.routed;
    trials_.push_back({host_of(member), address, remote_->connect_to({address}, member.port)});
  }
}

void MultihomedLiveness::judge_trials() {
  using Reply = LivenessSocket::Reply;
  std::erase_if(trials_, [&](Trial& trial) {
    const Reply reply = trial.connection.poll();
    if (reply == Reply::accepted || reply == Reply::hung_up) {
      hosts_[trial.host].proven.push_back(trial.address);
    } else if (reply != Reply::none_yet) {
      platform_->inform(fmt::format("no liveness socket answers on {}, so that address is not used",
                                    SocketAddress::ip(trial.address, 0).host_text()));
    }
    return reply != Reply::none_yet;
  });
}

// The addresses of a host outside the sample that lie in a subnet where the whole sample answered.
// Those behind a router count if every sampled host there has answered on all of its addresses.
std::vector<IpAddress> MultihomedLiveness::inferred(const Contact& member) const {
  const auto answers_in = [&](const Interface& own) {
    return !sampled_.empty() && std::ranges::all_of(sampled_, [&](HostId host) {
      return std::ranges::any_of(hosts_.at(host).proven, [&](const IpAddress& proven) {
        return own.subnet.contains(proven);
      });
    });
  };
  std::vector<IpAddress> addresses = candidates(member);
  if (!addresses.empty() && !is_near(addresses.front())) {
    bool has_sampled_any = false;
    for (const HostId id : sampled_) {
      const Host& host = hosts_.at(id);
      if (host.routed == 0) continue;
      if (host.proven.size() < host.routed) return {};
      has_sampled_any = true;
    }
    return has_sampled_any ? addresses : std::vector<IpAddress>();
  }
  std::erase_if(addresses, [&](const IpAddress& address) {
    return std::ranges::none_of(interfaces_, [&](const Interface& own) {
      return own.subnet.contains(address) && answers_in(own);
    });
  });
  return addresses;
}

// A host is cut off only if it is silent on all its networks, since the owner may use any of them.
PeerState MultihomedLiveness::probe(const LivenessAddress& other, Time now) {
  const Contact* member = find_remote(other);
  if (member == nullptr) return local_.probe(other, now);
  const Host& host = hosts_[host_of(*member)];
  if (!host.is_tried) start_trials(*member);
  judge_trials();

  const std::vector<IpAddress> addresses = host.proven.empty() ? inferred(*member) : host.proven;
  bool is_silent = !addresses.empty();
  for (const IpAddress& address : addresses) {
    const PeerState state = remote_->probe({address, member->port, member->closed_port}, now);
    if (state == PeerState::gone) return state;
    is_silent = is_silent && state == PeerState::cut_off;
  }
  return is_silent ? PeerState::cut_off : PeerState::unknown;
}

void MultihomedLiveness::tick(Time now) {
  local_.tick(now);
  if (!remote_) return;
  remote_->tick(now);
  if (trials_.empty() || now < next_review_) return;
  next_review_ = now + kLongestTrial / 100;
  judge_trials();
  std::erase_if(trials_, [&](Trial& trial) {
    trial.deadline = trial.deadline.value_or(now + kLongestTrial);
    return now >= trial.deadline;
  });
}

}  // namespace sharp::prov
