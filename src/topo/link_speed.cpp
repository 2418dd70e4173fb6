#include "topo/link_speed.hpp"

#include <linux/pkt_sched.h>

#include <algorithm>
#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "base/interface_choice.hpp"
#include "base/rtnetlink.hpp"

namespace sharp {
namespace {

// Slower links would choose no other plans, and could overflow the cost model's sums.
constexpr std::uint32_t kLeastMegabits = 10;

std::uint32_t slower_of(std::uint32_t a, std::uint32_t b) {
  return a == 0 || b == 0 ? a + b : std::min(a, b);
}

std::uint64_t byte_ps_at(std::uint32_t megabits) {
  return std::max<std::uint64_t>(kByteMegabitPs / std::max(megabits, kLeastMegabits), 1);
}

LinkSpeed at_bytes_per_second(std::uint64_t rate) {
  const auto megabits =
      static_cast<std::uint32_t>(std::clamp<std::uint64_t>(rate / 125'000, 1, UINT32_MAX));
  return {megabits, megabits, 0};
}

LinkSpeed speed_of_token_bucket(Bytes options) {
  std::uint64_t rate = 0;
  rtnetlink::for_each_attribute(options, [&](int type, Bytes value) {
    if (type == TCA_TBF_PARMS) {
      rate = std::max<std::uint64_t>(rate, load<tc_tbf_qopt>(value.data()).rate.rate);
    }
    if (type == TCA_TBF_RATE64) rate = load<std::uint64_t>(value.data());
  });
  return at_bytes_per_second(rate);
}

LinkSpeed speed_of_netem(Bytes options) {
  LinkSpeed speed;
  if (options.size() < sizeof(tc_netem_qopt)) return speed;
  rtnetlink::for_each_attribute(options.subspan(sizeof(tc_netem_qopt)), [&](int type, Bytes value) {
    if (type == TCA_NETEM_LATENCY64) {
      const auto delay = std::min<std::uint64_t>(load<std::uint64_t>(value.data()), 1'000'000'000);
      speed.latency_ns = static_cast<std::uint32_t>(delay);
    } else if (type == TCA_NETEM_RATE && load<tc_netem_rate>(value.data()).rate > 0) {
      speed.merge(at_bytes_per_second(load<tc_netem_rate>(value.data()).rate));
    }
  });
  return speed;
}

// Follows the queueing disciplines from the root for as long as all packets pass through them.
LinkSpeed shaped_speed(unsigned interface) {
  LinkSpeed speed;
  std::uint32_t parent = TC_H_ROOT;
  rtnetlink::for_each_row<tcmsg>(RTM_GETQDISC, [&](const tcmsg& head, Bytes attributes) {
    if (std::cmp_not_equal(head.tcm_ifindex, interface) || head.tcm_parent != parent) return;
    std::string kind;
    rtnetlink::for_each_attribute(attributes, [&](int type, Bytes value) {
      if (type == TCA_KIND) kind = rtnetlink::string_in(value);
      if (type != TCA_OPTIONS || (kind != "tbf" && kind != "netem")) return;
      speed.merge(kind == "tbf" ? speed_of_token_bucket(value) : speed_of_netem(value));
      parent = head.tcm_handle | 1;
    });
  });
  return speed;
}

}  // namespace

void LinkSpeed::merge(const LinkSpeed& other) {
  endpoint_megabits = slower_of(endpoint_megabits, other.endpoint_megabits);
  host_megabits = slower_of(host_megabits, other.host_megabits);
  latency_ns = std::max(latency_ns, other.latency_ns);
}

LinkSpeed LinkSpeed::overridden_by(const LinkSpeed& stated) const {
  LinkSpeed speed = stated.host_megabits > 0 ? stated : *this;
  speed.latency_ns = stated.latency_ns > 0 ? stated.latency_ns : latency_ns;
  return speed;
}

TransferCosts LinkSpeed::applied_to(TransferCosts lane) const {
  if (latency_ns > 0) lane.latency_ns = latency_ns;
  if (endpoint_megabits > 0) lane.byte_ps = std::max(lane.byte_ps, byte_ps_at(endpoint_megabits));
  if (host_megabits > 0) lane.host_byte_ps = byte_ps_at(host_megabits);
  // The chunks in flight should cover a round trip.
  const std::size_t in_transit = 1000 * lane.latency_ns / std::max<std::uint64_t>(lane.byte_ps, 1);
  lane.best_transfer =
      std::clamp(std::bit_floor(in_transit), lane.best_transfer, lane.max_transfer);
  return lane;
}

LinkSpeed speed_of(const Interface& interface) {
  LinkSpeed speed{interface.megabits, interface.megabits, 0};
  speed.merge(shaped_speed(interface.index));
  return speed;
}

LinkSpeed speed_at(const IpAddress& own) {
  const std::vector<Interface> all = find_interfaces();
  const Interface* holder = find_holder(all, own);
  return holder != nullptr ? speed_of(*holder) : LinkSpeed{};
}

}  // namespace sharp
