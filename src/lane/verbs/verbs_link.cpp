#include "lane/verbs/verbs_link.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "lane/verbs/verbs_lane.hpp"

namespace sharp::verbs {
namespace {

// After a failure, this many tries in a row or this long without success end the transfers.
constexpr std::uint32_t kMaxFailures = 3;
constexpr std::chrono::seconds kRecoveryTime{4};
constexpr Duration kLongestPatience = std::chrono::seconds(8);

// A narrower stripe would cost more in requests than it gains in bandwidth.
constexpr std::size_t kNarrowestStripe = 64 * KiB;

// Runs `body`, which may fail to register memory.
template <class Body>
Status status_of(VerbsLane& lane, Body body) {
  try {
    body();
    return Status::ok;
  } catch (const Error& error) {
    lane.warn(error.what());
    return error.status();
  }
}

}  // namespace

VerbsLink::VerbsLink(VerbsLane& lane, std::uint64_t peer, Link& setup)
    : Link(LaneKind::verbs),
      lane_(&lane),
      peer_(peer),
      setup_(&setup),
      queue_(*this, lane.spare_work_) {}

Status VerbsLink::send(const Header& header, Bytes payload, SendHint /*novelty*/,
                       Completion& completion) {
  if (payload.size() > kEagerLimit) return Status::exceeds_limit;
  if (queue_.size() >= kMaxQueued) return Status::again;
  return status_of(*lane_, [&] {
    Lease slot = lane_->registry_.staging(sizeof header + payload.size(), Role::source);
    const MutableBytes frame = slot->pages->bytes().first(sizeof header + payload.size());
    copy_bytes(frame.data(), bytes_of(header));
    copy_bytes(frame.data() + sizeof header, payload);
    if (payload.size() > kShortLimit) lane_->counters_.copied_bytes += payload.size();
    queue_.add({.memory = std::move(slot), .data = frame, .completion = &completion});
    submit();
  });
}

Status VerbsLink::expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) {
  if (buffer.size() > lane_->costs().max_transfer) return Status::exceeds_limit;
  return status_of(*lane_, [&] {
    const Target target = lane_->exposures_.add(*this, buffer, completion);
    staged_ = target.address != AddressRange::of(buffer).begin;
    cts = std::bit_cast<ClearToSend>(target);
  });
}

Status VerbsLink::put(const ClearToSend& cts, Bytes data, Completion& completion) {
  auto target = std::bit_cast<Target>(cts);
  if (target.size != data.size()) return Status::invalid;
  if (queue_.size() >= kMaxQueued) return Status::again;
  return status_of(*lane_, [&] {
    Lease memory = lane_->registry_.in_place(data, Role::source);
    staged_ = !memory;
    if (staged_) {
      memory = lane_->registry_.staging(data.size(), Role::source);
      copy_bytes(memory->pages->bytes().data(), data);
      data = memory->pages->bytes().first(data.size());
      lane_->counters_.copied_bytes += data.size();
    }

    const std::size_t rails = lane_->rails_.size();
    const std::size_t width = std::min(
        std::max((data.size() + rails - 1) / rails, kNarrowestStripe), lane_->longest_request_);
    for (std::size_t stripe = target.id; !data.empty(); ++stripe) {
      const Bytes piece = data.first(std::min(width, data.size()));
      queue_.add({IBV_WR_RDMA_WRITE_WITH_IMM, memory, piece, target, stripe, &completion});
      data = data.subspan(piece.size());
      target.address += piece.size();
    }
    submit();
  });
}

void VerbsLink::decline(const ClearToSend& cts) {
  queue_.add({.opcode = IBV_WR_SEND_WITH_IMM, .target = std::bit_cast<Target>(cts)});
  lane_->watch(*this);
}

TransferPath VerbsLink::path(const ClearToSend& cts) const {
  const auto target = std::bit_cast<Target>(cts);
  return {staged_ ? Tier::bcopy : Tier::zcopy, Kind::put, target.id, target.address,
          target.rkeys.front()};
}

// The peer's join may have ended first, and its offer come before this.
void VerbsLink::set_peer_name(std::uint64_t name) {
  peer_name_ = name;
  if (record_) record_->as.connection.peer = name;
}

void VerbsLink::submit() {
  if (wants_connection()) lane_->pool_.request(*this);
  if (advance()) lane_->watch(*this);
}

// Only stopping the queue pair takes a write back from the device. The other transfers that it was
// carrying are posted again.
void VerbsLink::cancel(Completion& completion) {
  if (queue_.is_writing_for(completion)) close_connection();
  queue_.cancel(completion);
  // An offer that has not been answered by now may never be. The next transfer makes a new one.
  if (queue_.size() == 0 && is_unanswered()) close_connection();
}

bool VerbsLink::advance() {
  if (connection_ != nullptr && established_ && !trouble_ && queue_.has_waiting()) {
    if (const int error = queue_.post(*connection_, half_); error != 0) {
      trouble_ = system_error("ibv_post_send", error);
    }
    last_used_ = ++lane_->uses_;
  }
  if (!established_ && lane_->control_.take_failure(*setup_)) {
    trouble_ = Error(Status::unreachable, "the inner provider cannot reach a peer");
  }
  if (trouble_) fail(Error(*trouble_));
  if (queue_.size() == 0 && !peer_offer_) forget_failures();
  if (give_up_at_ && lane_->platform_->now() > *give_up_at_) {
    give_up();
    lane_->control_.give_up_on(*setup_);
  }
  if (wants_connection()) lane_->pool_.request(*this);
  return queue_.size() > 0;
}

void VerbsLink::on_sent(std::size_t rail, const ibv_wc& completion) {
  if (completion.status == IBV_WC_SUCCESS) {
    queue_.acknowledge(rail, completion.wr_id);
    forget_failures();
    touch();
    return;
  }
  // The receiver has revoked the buffer, or the request is at fault.
  if (completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_LOC_PROT_ERR ||
      completion.status == IBV_WC_LOC_LEN_ERR) {
    queue_.reject(rail, completion.wr_id);
    forget_failures();  // They say nothing about the path.
  }
  if (!trouble_) {
    trouble_ = Error(Status::unreachable, "a request on {} ended with work completion status {}",
                     lane_->rails_[rail].port().name, static_cast<int>(completion.status));
  }
}

void VerbsLink::on_received(std::size_t rail) {
  ++received_[rail];
  peer_has_work_ = false;
  touch();
}

void VerbsLink::touch() {
  last_used_ = ++lane_->uses_;
  still_since_.reset();
  patience_ = kFirstPatience;
}

void VerbsLink::fail(const Error& cause) {
  ++lane_->counters_.failures;
  if (record_) record_->as.connection.ending = SHARP_ENDING_FAILED;
  record_.fail(cause);
  close_connection();
  lane_->platform_->inform(fmt::format("a verbs connection has failed: {}", cause.what()));
  const Time now = lane_->platform_->now();
  if (!give_up_at_) give_up_at_ = now + kRecoveryTime;
  // Each write to a buffer that has been revoked breaks the connection, on a path that works.
  if (lane_->last_revocation_ > now - kRecoveryTime) return;
  if (++failures_ < kMaxFailures) return;
  lane_->warn(cause.what());
  give_up();
}

void VerbsLink::forget_failures() {
  give_up_at_.reset();
  failures_ = 0;
}

void VerbsLink::give_up() {
  close_connection(SHARP_ENDING_FAILED);
  queue_.fail_all(Status::unreachable);
  forget_failures();
  if (peer_offer_) {  // The peer would otherwise wait for an answer for ever.
    bound_to_ = std::exchange(peer_offer_, std::nullopt)->half;
    tell(Handshake::Kind::refuse);
    bound_to_ = 0;
  }
}

bool VerbsLink::is_stalled(Time now) {
  if (!still_since_) still_since_ = now;
  if (now - *still_since_ < patience_) return false;
  patience_ = std::min(2 * patience_, kLongestPatience);  // In case it is only slow.
  return true;
}

std::uint64_t VerbsLink::priority() const {
  return lane_->address() ^ peer_;
}

void VerbsLink::take_connection(Connection& connection) {
  connection_ = &connection;
  connection.holder = this;
  ++half_;
  still_since_.reset();
  Tracer& tracer = *lane_->tracer_;
  record_ = tracer.begin(SHARP_TRACE_CONNECTION, tracer.now(), [&](Record& record) {
    record.as.connection = {peer_name_, 0, code(LaneKind::verbs), SHARP_ENDING_CLOSED};
  });
  try {
    address_ = connection.open(*lane_->platform_);
    if (peer_offer_) bind();
    tell(Handshake::Kind::offer);
  } catch (const Error& error) {
    fail(error);
    lane_->watch(*this);
  }
}

void VerbsLink::bind() {
  connection_->bind(peer_offer_->address);
  bound_to_ = peer_offer_->half;
  established_ = peer_offer_->bound_to == half_;
  peer_has_work_ = peer_offer_->has_work != 0;
  peer_offer_.reset();
  ++lane_->counters_.connections;
  if (record_) record_->as.connection.made = lane_->tracer_->now();
}

void VerbsLink::close_connection(sharp_trace_ending ending) {
  if (record_) record_->as.connection.ending = code(ending);
  record_.end(ending == SHARP_ENDING_FAILED ? Status::unreachable : Status::ok);
  if (connection_ != nullptr) {
    lane_->drain(*connection_);
    queue_.doubt_posted();
    tell(Handshake::Kind::close);
    std::exchange(connection_, nullptr)->holder = nullptr;
    oldest_live_half_ = std::max(oldest_live_half_, bound_to_ + 1);
    if (queue_.size() > 0 || peer_offer_) lane_->watch(*this);
  }
  bound_to_ = 0;
  established_ = peer_has_work_ = false;
  received_ = {};
  trouble_.reset();
}

void VerbsLink::on_handshake(const Handshake& message) {
  if (message.kind == Handshake::Kind::offer) {
    on_offer(message);
  } else if (message.kind == Handshake::Kind::close) {
    on_close(message);
  } else if (connection_ != nullptr && message.bound_to == half_) {
    lane_->warn("a peer cannot set up its end of a connection");
    give_up();
  }
  submit();
}

void VerbsLink::on_offer(const Handshake& offer) {
  if (offer.half < oldest_live_half_) return;
  if (bound_to_ != 0 && bound_to_ != offer.half) close_connection();
  oldest_live_half_ = offer.half;

  const bool is_for_this_half = connection_ != nullptr && offer.bound_to == half_;
  if (offer.bound_to != 0 && !is_for_this_half) {
    return;  // It will close when it hears that ours has.
  }
  still_since_.reset();
  if (bound_to_ != 0) {
    established_ |= is_for_this_half;
    return;
  }
  peer_offer_ = offer;
  const bool peer_goes_first = offer.bound_to == 0 && peer_ < lane_->address();
  if (connection_ == nullptr || peer_goes_first) return;
  try {
    bind();
    tell(Handshake::Kind::offer);
  } catch (const Error& error) {
    fail(error);
  }
}

void VerbsLink::on_close(const Handshake& close) {
  oldest_live_half_ = std::max(oldest_live_half_, close.half + 1);
  if (peer_offer_ && peer_offer_->half <= close.half) peer_offer_.reset();
  if (connection_ != nullptr && (bound_to_ == close.half || close.bound_to == half_)) {
    close_connection();
  }
  const std::size_t before = queue_.size();
  queue_.settle(close.bound_to, close.received);
  if (queue_.size() < before) forget_failures();
}

void VerbsLink::tell(Handshake::Kind kind) {
  const Handshake message{
      kind,     queue_.has_waiting() ? 1U : 0U, lane_->address(), half_, bound_to_, address_,
      received_};
  lane_->control_.send(*setup_, bytes_of(message));
}

}  // namespace sharp::verbs
