#include "lane/verbs/connection.hpp"

#include <algorithm>

#include "lane/verbs/queue_pair.hpp"

namespace sharp::verbs {
namespace {

// The one vendor whose devices are known to report a queue pair's last receive. Soft-RoCE on
// Linux 6.1 does not.
constexpr std::uint32_t kMellanox = 0x02c9;

constexpr std::uint32_t kInline = sizeof(Header) + kShortLimit;

}  // namespace

HalfAddress Connection::open(Platform& platform, const Reach& reach) {
  address_ = {};
  pairing_ = {};
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    pairs_[rail].bound = false;
    address_[rail] = address_of((*rails_)[rail]);
    address_[rail].reaches = reach[rail];
    address_[rail].rails = static_cast<std::uint8_t>(rails_->size());
    if (address_[rail].mtu == 0 || reuse(rail, platform)) continue;
    create(rail);
    initialize((*rails_)[rail], pairs_[rail].qp.get(), platform, address_[rail]);
  }
  if (std::ranges::count(address_, 0U, &QueuePairAddress::number) == kMaxRails) {
    throw Error(Status::unreachable, "no port is active");
  }
  return address_;
}

// Some devices, such as irdma, cannot take a queue pair through RESET to INIT again.
bool Connection::reuse(std::size_t rail, Platform& platform) {
  const Rail& on = (*rails_)[rail];
  ibv_qp* qp = pairs_[rail].qp.get();
  if (qp == nullptr) return false;
  try {
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_RESET;
    check(on.verbs().modify_qp(qp, attr, IBV_QP_STATE), "ibv_modify_qp");
    initialize(on, qp, platform, address_[rail]);
    return true;
  } catch (const Error&) {
    pairs_[rail] = {};
    return false;
  }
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
  pairing_ = pair_rails(address_, peer);
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    if (!pairing_[rail]) continue;
    const Port& port = (*rails_)[rail].port();
    connect_to((*rails_)[rail], pairs_[rail].qp.get(), address_[rail], peer[peer_rail(rail)],
               port.path);
    pairs_[rail].bound = true;
    pairs_[rail].owes_last_receive = port.limits.vendor_id == kMellanox;
  }
  if (std::ranges::none_of(pairs_, &QueuePair::bound)) {
    throw Error(Status::unreachable, "no port is active at both ends");
  }
}

RailCounts Connection::by_peer_rail(const RailCounts& counts) const {
  RailCounts renumbered{};
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    if (pairing_[rail]) renumbered[peer_rail(rail)] = counts[rail];
  }
  return renumbered;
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

}  // namespace sharp::verbs
