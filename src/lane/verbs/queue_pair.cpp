#include "lane/verbs/queue_pair.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>

namespace sharp::verbs {
namespace {

// A receiver whose queue is empty is late, not dead, so RNR retries go on every 0.64 ms for ever.
constexpr std::uint8_t kNotReadyTimer = 12;
constexpr std::uint8_t kNotReadyForEver = 7;

// Soft-RoCE takes 7 retries to mean for ever.
constexpr std::uint32_t kSoftRoce = 0xffffff;
constexpr std::uint8_t kMostSoftRetries = 6;

// DSCP 26 with ECN, which is what switches are usually set up to carry without loss.
constexpr std::uint8_t kLosslessClass = 106;

// An InfiniBand prefix ends with the subnet's number. Where routers are set up for it, the 16 bits
// before that are the LID by which other subnets reach the port.
std::uint16_t floating_lid(const Gid& gid) {
  return static_cast<std::uint16_t>(gid[4] << 8 | gid[5]);
}

bool share_a_subnet(const Gid& a, const Gid& b) {
  return std::equal(a.data(), &a[4], b.data()) && std::equal(&a[6], &a[8], &b[6]);
}

ibv_ah_attr route_to(const Port& port, const QueuePairAddress& own, const QueuePairAddress& peer,
                     const PathOptions& path) {
  const bool leaves_subnet = port.is_infiniband() && !share_a_subnet(own.gid, peer.gid);
  ibv_ah_attr route{};
  route.port_num = port.number;
  route.sl = path.service_level;
  route.dlid = leaves_subnet && floating_lid(peer.gid) != 0 ? floating_lid(peer.gid) : peer.lid;
  if (!port.is_infiniband() || leaves_subnet || (port.attr.flags & IBV_QPF_GRH_REQUIRED) != 0) {
    route.is_global = 1;
    route.grh.dgid = load<ibv_gid>(peer.gid.data());
    route.grh.sgid_index = own.gid_index;
    route.grh.hop_limit = UINT8_MAX;
    route.grh.traffic_class =
        path.traffic_class.value_or(port.gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? kLosslessClass : 0);
  }
  return route;
}

// A network manager may drop an address while its link is down. It comes back at another index if
// some queue pair still holds the old one.
std::optional<std::uint8_t> find_gid(const Rail& rail) {
  const Port& port = rail.port();
  const auto entries = static_cast<std::uint32_t>(std::min(port.attr.gid_tbl_len, UINT8_MAX + 1));
  for (std::uint32_t step = 0; step < entries; ++step) {
    const std::uint32_t index = (port.gid.gid_index + step) % entries;
    ibv_gid_entry entry{};
    if (rail.verbs().query_gid(port.device.get(), port.number, index, entry) == 0 &&
        entry.gid_type == port.gid.gid_type && load<Gid>(&entry.gid) == load<Gid>(&port.gid.gid)) {
      return static_cast<std::uint8_t>(index);
    }
  }
  return std::nullopt;
}

}  // namespace

// The port is asked anew, since a link that has been down may come back with another LID.
QueuePairAddress address_of(const Rail& rail) {
  const Port& port = rail.port();
  ibv_port_attr now{};
  if (rail.verbs().query_port(port.device.get(), port.number, now) != 0 ||
      now.state != IBV_PORT_ACTIVE) {
    return {};
  }
  const std::optional<std::uint8_t> gid_index = find_gid(rail);
  if (!gid_index) return {};
  QueuePairAddress address{};
  address.gid_index = *gid_index;
  address.gid = load<Gid>(&port.gid.gid);
  address.lid = now.lid;
  address.pkey = port.pkey;
  address.mtu = static_cast<std::uint8_t>(now.active_mtu);
  address.gid_type = static_cast<std::uint8_t>(port.gid.gid_type);
  address.position = port.position;
  address.is_near = port.is_near ? 1 : 0;
  return address;
}

void initialize(const Rail& rail, ibv_qp* qp, Platform& platform, QueuePairAddress& address) {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_INIT;
  attr.port_num = rail.port().number;
  attr.pkey_index = rail.port().pkey_index;
  attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  check(rail.verbs().modify_qp(
            qp, attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "ibv_modify_qp");
  address.number = qp->qp_num;
  address.psn = static_cast<std::uint32_t>(platform.random() & 0xffffff);
}

void connect_to(const Rail& rail, ibv_qp* qp, const QueuePairAddress& own,
                const QueuePairAddress& peer, const PathOptions& path) {
  const Port& port = rail.port();
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_RTR;
  attr.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, peer.mtu));
  attr.dest_qp_num = peer.number;
  attr.rq_psn = peer.psn;
  attr.min_rnr_timer = kNotReadyTimer;
  attr.ah_attr = route_to(port, own, peer, path);
  const int error =
      rail.verbs().modify_qp(qp, attr,
                             IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  // On RoCE the kernel looks up the route here, and the next hop's MAC address.
  if (error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH || error == ENODEV) {
    throw Error(Status::unreachable, "{} has no route to {}", port.name, to_string(peer.gid));
  }
  check(error, "ibv_modify_qp");

  attr = {};
  attr.qp_state = IBV_QPS_RTS;
  attr.sq_psn = own.psn;
  attr.timeout = path.timeout;
  attr.retry_cnt =
      port.limits.vendor_id == kSoftRoce ? std::min(path.retries, kMostSoftRetries) : path.retries;
  attr.rnr_retry = kNotReadyForEver;
  check(rail.verbs().modify_qp(qp, attr,
                               IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
        "ibv_modify_qp");
}

}  // namespace sharp::verbs
