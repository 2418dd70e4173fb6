#include "aggregation/verbs_connection.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace sharp::aggregation {
namespace {

// How long transfers may stand still before a probe. A write takes far less.
constexpr Duration kSpinBudget = std::chrono::milliseconds(10);
// No connection fails on fewer answered probes, so a pause at either end counts for little.
constexpr int kLeastProbes = 10;

bool travels_by_rdma(Kind kind) {
  return kind == Kind::fragment || kind == Kind::result;
}

template <class Record>
Record read_lane_record(Bytes payload) {
  if (payload.size() != sizeof(Record)) {
    throw Error(Status::invalid, "sent an RDMA control frame of {} bytes, where {} are due",
                payload.size(), sizeof(Record));
  }
  return load<Record>(payload.data());
}

// The lane has warned of the details.
void check_registration(Status status) {
  if (status == Status::ok) return;
  throw Error(status, "cannot be served by RDMA: this end cannot register memory (see ulimit -l)");
}

void check_transfer(Status status) {
  if (status == Status::ok) return;
  throw Error(status, "cannot be reached by RDMA: {}",
              status == Status::unreachable ? "the connection keeps failing" : describe(status));
}

}  // namespace

VerbsConnection::VerbsConnection(VerbsPool& pool, std::unique_ptr<Connection> tcp,
                                 Receiver& receiver)
    : pool_(&pool), tcp_(std::move(tcp)), receiver_(&receiver), setup_(&pool.add_setup_link()) {
  setup_->connection = tcp_.get();
  try {
    const std::uint64_t address = pool.lane().address();
    send_step(LaneStep::hello, bytes_of(address));
  } catch (const Error& error) {
    setup_->failure = error;  // To throw it would destroy `tcp`, which may be the caller.
  }
}

void VerbsConnection::send(const Frame& frame, Bytes payload) {
  if (!travels_by_rdma(frame.kind)) return tcp_->send(frame, payload);
  Transfer& transfer = add(announced_);
  transfer = {.frame = frame, .number = next_outgoing_++, .payload = payload};
  const Announcement announcement{frame, received_};
  send_step(LaneStep::announce, bytes_of(announcement));
}

void VerbsConnection::advance() {
  tcp_->advance();
  if (link_ != nullptr) {
    start_writes();
    pool_->poll();
    finish_writes();
    expose_buffers();
    finish_receives();
    watch_progress();
  }
  if (setup_->failure) throw Error(*setup_->failure);
}

bool VerbsConnection::needs_polling() const {
  return (has_device_work() && !is_asleep_) || setup_->failure || tcp_->needs_polling();
}

bool VerbsConnection::drain() {
  end_transfers();
  return tcp_->drain();
}

MutableBytes VerbsConnection::place(const Frame& frame) {
  if (travels_by_rdma(frame.kind)) {
    throw Error(Status::invalid, "sent a payload over TCP, in a session that uses RDMA");
  }
  if (frame.kind != Kind::lane) return receiver_->place(frame);
  if (frame.size > lane_payload_.size()) {
    throw Error(Status::invalid, "sent an RDMA control frame of {} bytes", frame.size);
  }
  return MutableBytes(lane_payload_).first(frame.size);
}

void VerbsConnection::arrived(const Frame& frame) {
  if (frame.kind != Kind::lane) return receiver_->arrived(frame);
  if (has_ended()) return;
  is_asleep_ = false;
  on_lane_frame(static_cast<LaneStep>(frame.number), Bytes(lane_payload_).first(frame.size));
}

void VerbsConnection::on_lane_frame(LaneStep step, Bytes payload) {
  if ((step == LaneStep::hello) != (link_ == nullptr)) {
    throw Error(Status::invalid, "did not send its RDMA address first and once");
  }
  switch (step) {
    case LaneStep::hello:
      link_ = &pool_->link(*setup_, read_lane_record<std::uint64_t>(payload));
      return;
    case LaneStep::handshake: return pool_->lane().on_control(*setup_, payload);
    case LaneStep::announce: return on_announcement(read_lane_record<Announcement>(payload));
    case LaneStep::clear: return on_clearance(read_lane_record<Clearance>(payload));
    case LaneStep::probe: return send_step(LaneStep::alive);
    case LaneStep::alive: return on_alive();
  }
  throw Error(Status::invalid, "sent an RDMA control frame of unknown kind {}",
              static_cast<std::uint32_t>(step));
}

void VerbsConnection::on_announcement(const Announcement& announcement) {
  const Frame& frame = announcement.frame;
  if (!travels_by_rdma(frame.kind) || frame.size == 0 || frame.size > kMostFragment) {
    throw Error(Status::invalid, "announced {} bytes in a frame of kind {}", frame.size,
                static_cast<int>(frame.kind));
  }
  if (offered_.size() + exposed_.size() == kMostTransfers) {
    throw Error(Status::exceeds_limit, "announced more than {} payloads at once", kMostTransfers);
  }
  if (announcement.received > next_outgoing_ - announced_.size()) {
    throw Error(Status::invalid, "claims a payload that it has not been sent");
  }
  add(offered_) = {
      .frame = frame, .number = next_incoming_++, .peer_received = announcement.received};
}

void VerbsConnection::on_clearance(const Clearance& clearance) {
  if (announced_.empty() || announced_.front().number != clearance.number) {
    throw Error(Status::invalid, "asked for payload {}, which is not the next", clearance.number);
  }
  announced_.front().cts = clearance.cts;
  cleared_.splice(cleared_.end(), announced_, announced_.begin());
}

void VerbsConnection::on_alive() {
  if (!std::exchange(is_probing_, false)) {
    throw Error(Status::invalid, "answered a probe that it has not been sent");
  }
  if (!still_since_) return;
  const Time now = pool_->platform().now();
  stalled_ += std::min(now - *std::exchange(still_since_, now), pool_->timeout() / kLeastProbes);
}

VerbsConnection::Transfer& VerbsConnection::add(Transfers& to) {
  if (spare_.empty()) spare_.emplace_back();
  to.splice(to.end(), spare_, spare_.begin());
  return to.back();
}

void VerbsConnection::send_step(LaneStep step, Bytes payload) {
  tcp_->send(lane_frame(step, payload), payload);
}

void VerbsConnection::start_writes() {
  while (!cleared_.empty()) {
    Transfer& transfer = cleared_.front();
    const Status status = link_->put(transfer.cts, transfer.payload, transfer.completion);
    if (status == Status::again) return;
    if (status == Status::invalid) throw Error(status, "offered a buffer of the wrong length");
    check_registration(status);
    writing_.splice(writing_.end(), cleared_, cleared_.begin());
  }
}

// Moves the first that has ended to the spare ones, and gives a copy of it.
std::optional<VerbsConnection::Transfer> VerbsConnection::take_ended(Transfers& from) {
  const auto ended = std::ranges::find_if(
      from, [](const Transfer& transfer) { return transfer.completion.pending == 0; });
  if (ended == from.end()) return std::nullopt;
  check_transfer(ended->completion.status);
  spare_.splice(spare_.begin(), from, ended);
  still_since_.reset();
  stalled_ = {};
  is_asleep_ = false;
  return *ended;
}

void VerbsConnection::finish_writes() {
  while (const auto transfer = take_ended(writing_)) receiver_->sent(transfer->frame);
}

// The peer may have a payload, and answer it, before the device here has its acknowledgement. The
// answer then waits, so that the receiver hears of the two in order.
void VerbsConnection::expose_buffers() {
  while (!offered_.empty()) {
    Transfer& transfer = offered_.front();
    const Transfers& unfinished = writing_.empty() ? cleared_ : writing_;
    if (!unfinished.empty() && unfinished.front().number < transfer.peer_received) return;

    Clearance clearance{transfer.number, {}};
    const MutableBytes buffer = receiver_->place(transfer.frame);
    if (has_ended()) return;
    check_registration(link_->expose(buffer, transfer.completion, clearance.cts));
    exposed_.splice(exposed_.end(), offered_, offered_.begin());
    send_step(LaneStep::clear, bytes_of(clearance));
  }
}

void VerbsConnection::finish_receives() {
  while (const auto transfer = take_ended(exposed_)) {
    received_ = std::max(received_, transfer->number + 1);
    receiver_->arrived(transfer->frame);
  }
}

bool VerbsConnection::has_device_work() const {
  return !cleared_.empty() || !writing_.empty() || !exposed_.empty();
}

void VerbsConnection::watch_progress() {
  if (!has_device_work()) return;
  if (stalled_ >= pool_->timeout()) {
    throw Error(Status::unreachable,
                "answers over TCP, but no RDMA transfer with it through {} has ended in {:g} s",
                pool_->lane().devices(), std::chrono::duration<double>(pool_->timeout()).count());
  }
  const Time now = pool_->platform().now();
  if (!still_since_) still_since_ = now;
  if (now - *still_since_ < kSpinBudget) return;
  if (!std::exchange(is_probing_, true)) send_step(LaneStep::probe);
  is_asleep_ = true;
}

// Aborting stops the queue pairs and ends the writes. No handshake reaches the lane from now on, so
// they stay stopped. Canceling takes the exposed buffers' keys away.
void VerbsConnection::end_transfers() {
  setup_->connection = nullptr;
  setup_->failure.reset();
  if (link_ != nullptr) std::exchange(link_, nullptr)->abort(Loss::endpoint);
  for (Transfer& transfer : exposed_) pool_->lane().cancel(transfer.completion);
  for (Transfers* list : {&announced_, &cleared_, &writing_, &offered_, &exposed_}) list->clear();
}

}  // namespace sharp::aggregation
