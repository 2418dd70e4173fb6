#include "lane/verbs/connection.hpp"

#include <algorithm>

namespace sharp::verbs {
namespace {

// About 67 ms for each try. Not 7 retries, which on Soft-RoCE means for ever.
constexpr std::uint8_t kAckTimeout = 14;
constexpr std::uint8_t kRetries = 6;
// A receiver whose queue is empty is late, not dead, so RNR retries go on every 0.64 ms for ever.
constexpr std::uint8_t kNotReadyTimer = 12;
constexpr std::uint8_t kNotReadyForEver = 7;

// The one vendor whose devices are known to report a queue pair's last receive. Soft-RoCE on
// Linux 6.1 does not.
constexpr std::uint32_t kMellanox = 0x02c9;

constexpr std::uint32_t kInline = sizeof(Header) + kShortLimit;

}  // namespace

HalfAddress Connection::open(Platform& platform) {
  address_ = {};
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    pairs_[rail].bound = false;
    const Port& port = (*rails_)[rail].port();
    if (!(*rails_)[rail].is_active()) continue;
    if (pairs_[rail].qp) {
      modify(rail, IBV_QPS_RESET, {}, 0);
    } else {
      create(rail);
    }

    ibv_qp_attr attr{};
    attr.port_num = port.number;
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    modify(rail, IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    address_[rail] = {load<std::array<std::uint8_t, 16>>(&port.gid.gid), pairs_[rail].qp->qp_num,
                      static_cast<std::uint32_t>(platform.random() & 0xffffff), port.attr.lid,
                      static_cast<std::uint16_t>(port.attr.active_mtu)};
  }
  if (std::ranges::count(address_, 0U, &QueuePairAddress::number) == kMaxRails) {
    throw Error(Status::unreachable, "no port is active");
  }
  return address_;
}

void Connection::create(std::size_t rail) {
  const Rail& on = (*rails_)[rail];
  ibv_qp_init_attr attr{};
  attr.send_cq = attr.recv_cq = on.cq();
  attr.srq = on.srq();
  attr.qp_type = IBV_QPT_RC;
  attr.cap = {.max_send_wr = kSendDepth + 1,
              .max_recv_wr = 0,
              .max_send_sge = 1,
              .max_recv_sge = 0,
              .max_inline_data = kInline};
  ibv_qp* qp = on.verbs().create_qp(on.pd(), attr);
  if (qp == nullptr && errno == EINVAL) {  // No query tells whether a device can send inline.
    attr.cap.max_inline_data = 0;
    qp = on.verbs().create_qp(on.pd(), attr);
  }
  pairs_[rail] = {own(on.verbs(), qp, "ibv_create_qp"), attr.cap.max_inline_data};
}

void Connection::bind(const HalfAddress& peer) {
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    const QueuePairAddress& remote = peer[rail];
    if (address_[rail].number == 0 || remote.number == 0) continue;
    const Port& port = (*rails_)[rail].port();

    ibv_qp_attr attr{};
    attr.path_mtu = static_cast<ibv_mtu>(std::min(address_[rail].mtu, remote.mtu));
    attr.dest_qp_num = remote.number;
    attr.rq_psn = remote.psn;
    attr.min_rnr_timer = kNotReadyTimer;
    attr.ah_attr.dlid = remote.lid;
    attr.ah_attr.port_num = port.number;
    attr.ah_attr.is_global = port.attr.link_layer == IBV_LINK_LAYER_ETHERNET ||
                                     (port.attr.flags & IBV_QPF_GRH_REQUIRED) != 0
                                 ? 1
                                 : 0;
    attr.ah_attr.grh.dgid = load<ibv_gid>(remote.gid.data());
    attr.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(port.gid.gid_index);
    attr.ah_attr.grh.hop_limit = 64;
    modify(rail, IBV_QPS_RTR, attr,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

    attr = {};
    attr.sq_psn = address_[rail].psn;
    attr.timeout = kAckTimeout;
    attr.retry_cnt = kRetries;
    attr.rnr_retry = kNotReadyForEver;
    modify(rail, IBV_QPS_RTS, attr,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC);
    pairs_[rail].bound = true;
    pairs_[rail].owes_last_receive = port.limits.vendor_id == kMellanox;
  }
  if (std::ranges::none_of(pairs_, &QueuePair::bound)) {
    throw Error(Status::unreachable, "no port is active at both ends");
  }
}

// A request posted after the stop is flushed behind all others, and so marks the end of them.
void Connection::stop() {
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    if (!pairs_[rail].bound) continue;
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_ERR;
    ibv_send_wr marker{};
    marker.wr_id = kMarker;
    marker.opcode = IBV_WR_RDMA_WRITE;
    marker.send_flags = IBV_SEND_SIGNALED;
    ++markers_out_;  // If either call fails it never arrives, and the queue pairs are destroyed.
    if ((*rails_)[rail].verbs().modify_qp(pairs_[rail].qp.get(), attr, IBV_QP_STATE) == 0) {
      post(rail, marker);
    }
    pairs_[rail].bound = false;
  }
}

bool Connection::is_drained() const {
  return markers_out_ == 0 && std::ranges::none_of(pairs_, &QueuePair::owes_last_receive);
}

void Connection::destroy_queue_pairs() {
  pairs_ = {};
  markers_out_ = 0;
}

int Connection::post(std::size_t rail, ibv_send_wr& request) const {
  if (request.opcode == IBV_WR_SEND && request.sg_list->length <= pairs_[rail].max_inline) {
    request.send_flags |= IBV_SEND_INLINE;
  }
  return (*rails_)[rail].verbs().post_send(pairs_[rail].qp.get(), request);
}

void Connection::modify(std::size_t rail, ibv_qp_state state, ibv_qp_attr attr, int mask) const {
  attr.qp_state = state;
  check((*rails_)[rail].verbs().modify_qp(pairs_[rail].qp.get(), attr, mask | IBV_QP_STATE),
        "ibv_modify_qp");
}

}  // namespace sharp::verbs
