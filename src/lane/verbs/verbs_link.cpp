#include "lane/verbs/verbs_link.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/copy.hpp"

namespace sharp::verbs {
namespace {

// This many failures in a row end the transfers, unless it is the network that fails. Then the link
// goes on trying, with pauses, for LinkContext::recovery_time.
constexpr std::uint32_t kMaxFailures = 3;
constexpr std::chrono::milliseconds kRetryPause{250};
constexpr std::chrono::seconds kRevocationMemory{4};
constexpr Duration kLongestStallTimeout = std::chrono::seconds(8);

// A narrower stripe would cost more in requests than it gains in bandwidth.
constexpr std::size_t kNarrowestStripe = 64 * KiB;

// Runs `body`, which may fail to register memory.
template <class Body>
Status status_of(LinkContext& context, Body body) {
  try {
    body();
    return Status::ok;
  } catch (const Error& error) {
    context.warn(error.what());
    return error.status();
  }
}

}  // namespace

void LinkContext::schedule(VerbsLink& link) {
  if (link.is_scheduled) return;
  scheduled.push_back(&link);
  link.is_scheduled = true;
}

// Advancing one link may add another to the list.
void LinkContext::advance_scheduled() {
  awaits_handshake = false;
  for (std::size_t i = 0; i < scheduled.size();) {
    if (scheduled[i]->advance()) {
      ++i;
    } else {
      scheduled[i]->is_scheduled = false;
      scheduled[i] = scheduled.back();
      scheduled.pop_back();
    }
  }
}

VerbsLink::VerbsLink(LinkContext& context, std::uint64_t peer, Link& setup)
    : Link(LaneKind::verbs),
      context_(&context),
      peer_(peer),
      setup_(&setup),
      queue_(*this, context.for_queues) {}

Status VerbsLink::send(const Header& header, Bytes payload, SendHint /*hint*/,
                       Completion& completion) {
  if (queue_.send_inline(header, payload, completion)) return Status::ok;
  return send_staged(header, payload, completion);
}

[[gnu::noinline]] Status VerbsLink::send_staged(const Header& header, Bytes payload,
                                                Completion& completion) {
  if (payload.size() > kEagerLimit) return Status::exceeds_limit;
  if (queue_.size() >= kMaxQueued) return Status::again;
  return status_of(*context_, [&] {
    Lease slot = context_->registry->staging(sizeof header + payload.size(), Role::source);
    const MutableBytes frame = bytes_in(slot->pages).first(sizeof header + payload.size());
    copy_bytes(frame.data(), bytes_of(header));
    copy_bytes(frame.data() + sizeof header, payload);
    if (payload.size() > kShortLimit) context_->counters->copied_bytes += payload.size();
    queue_.add({.memory = std::move(slot), .data = frame, .completion = &completion});
    submit();
  });
}

bool VerbsLink::receive(Message& message) {
  if (context_->reader->inbox().pop(message)) return true;
  if (!established_) context_->awaits_handshake = true;
  return false;
}

DevicePoll VerbsLink::poll_device() {
  if (context_->awaits_handshake || !context_->scheduled.empty()) return DevicePoll::not_enough;
  return context_->reader->read() ? DevicePoll::moved : DevicePoll::idle;
}

Status VerbsLink::expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) {
  if (buffer.size() > kVerbsCosts.max_transfer) return Status::exceeds_limit;
  return status_of(*context_, [&] {
    const Target target = context_->exposures->add(*this, buffer, completion);
    staged_ = target.address != AddressRange::of(buffer).begin;
    cts = std::bit_cast<ClearToSend>(target);
  });
}

Status VerbsLink::put(const ClearToSend& cts, Bytes data, Completion& completion) {
  auto target = std::bit_cast<Target>(cts);
  if (target.size != data.size()) return Status::invalid;
  if (queue_.size() >= kMaxQueued) return Status::again;
  return status_of(*context_, [&] {
    Lease memory = context_->registry->in_place(data, Role::source);
    staged_ = !memory;
    if (staged_) {
      memory = context_->registry->staging(data.size(), Role::source);
      copy_payload(memory->pages.get(), data);
      data = bytes_in(memory->pages).first(data.size());
      context_->counters->copied_bytes += data.size();
    }

    const std::size_t rails = established_ ? connection_->bound_rails() : context_->rails->size();
    const std::size_t width = std::min(
        std::max((data.size() + rails - 1) / rails, kNarrowestStripe), context_->longest_request);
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
  context_->schedule(*this);
}

TransferPath VerbsLink::path(const ClearToSend& cts) const {
  const auto target = std::bit_cast<Target>(cts);
  return {staged_ ? Tier::bcopy : Tier::zcopy, Kind::put, target.id, target.address,
          target.rkeys.front()};
}

// The peer's join may have ended first, so a connection may have been recorded without its name.
void VerbsLink::set_peer_name(std::uint64_t name) {
  peer_name_ = name;
  if (record_) record_->as.connection.peer = name;
}

void VerbsLink::submit() {
  if (wants_connection()) context_->pool->request(*this);
  if (advance()) context_->schedule(*this);
}

// Only stopping the queue pair takes a write back from the device. The other transfers that it was
// carrying are posted again.
void VerbsLink::cancel(Completion& completion) {
  if (queue_.is_writing_for(completion)) close_connection();
  queue_.cancel(completion);
  // A `connect` that is unanswered by now may stay so. The next transfer sends a new one.
  if (queue_.size() == 0 && is_unanswered()) close_connection();
}

bool VerbsLink::advance() {
  const bool is_connected = connection_ != nullptr && established_;
  if (is_connected) queue_.open_inline(*connection_, *context_->rails);
  if (is_connected && !deferred_error_ && queue_.has_waiting()) {
    if (const int error = queue_.post(*connection_, half_); error != 0) {
      deferred_error_ = system_error("ibv_post_send", error);
    }
    last_used_ = ++context_->lru_clock;
  }
  if (!established_ && context_->control->take_failure(*setup_)) {
    deferred_error_ = Error(Status::unreachable, "the inner provider cannot reach a peer");
  }
  if (deferred_error_) fail(Error(*deferred_error_));
  if (queue_.size() == 0 && !peer_connect_) forget_failures();
  if (retry_at_ && context_->platform->now() > *retry_at_) retry_at_.reset();
  if (give_up_at_ && context_->platform->now() > *give_up_at_) {
    context_->warn("a connection has failed, and has not recovered within FI_SHARP_CUTOFF");
    give_up();
    context_->control->give_up_on(*setup_);
  }
  if (wants_connection()) context_->pool->request(*this);
  if (queue_.size() == 0) return retry_at_.has_value();
  if (!established_ || queue_.has_in_doubt()) context_->awaits_handshake = true;
  // What has been posted needs only its completion, which schedules the link if it is an error.
  return queue_.has_waiting() || queue_.has_in_doubt() || give_up_at_;
}

void VerbsLink::on_sent(std::size_t rail, const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) return on_send_error(rail, completion);
  queue_.acknowledge(rail, completion.wr_id);
  forget_failures();
  note_activity();
}

[[gnu::cold, gnu::noinline]] void VerbsLink::on_send_error(std::size_t rail,
                                                           const ibv_wc& completion) {
  context_->schedule(*this);
  // The receiver has revoked the buffer, or the request is at fault.
  if (completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_LOC_PROT_ERR ||
      completion.status == IBV_WC_LOC_LEN_ERR) {
    queue_.reject(rail, completion.wr_id);
    forget_failures();  // These errors do not mean that the path is down.
  }
  if (!deferred_error_) {
    deferred_error_ =
        Error(Status::unreachable, "a request on {} ended with work completion status {}",
              (*context_->rails)[rail].port().name, static_cast<int>(completion.status));
  }
}

void VerbsLink::on_received(std::size_t rail) {
  ++received_[rail];
  peer_has_work_ = false;
  note_activity();
}

void VerbsLink::note_activity() {
  last_used_ = ++context_->lru_clock;
  inactive_since_.reset();
  stall_timeout_ = kFirstStallTimeout;
}

void VerbsLink::fail(const Error& cause) {
  ++context_->counters->failures;
  if (record_) record_->as.connection.ending = SHARP_ENDING_FAILED;
  record_.fail(cause);
  close_connection();
  context_->platform->inform(fmt::format("a verbs connection has failed: {}", cause.what()));
  const Time now = context_->platform->now();
  if (!give_up_at_) give_up_at_ = now + context_->recovery_time;
  // Each write to a buffer that has been revoked breaks the connection, on a path that works.
  if (context_->last_revocation > now - kRevocationMemory) return;
  if (++failures_ < kMaxFailures) return;
  context_->warn(cause.what());
  if (cause.status() != Status::unreachable) return give_up();
  retry_at_ = now + kRetryPause;
  context_->schedule(*this);
}

void VerbsLink::forget_failures() {
  give_up_at_.reset();
  retry_at_.reset();
  failures_ = 0;
}

void VerbsLink::give_up() {
  close_connection(SHARP_ENDING_FAILED);
  queue_.fail_all(Status::unreachable);
  forget_failures();
  if (peer_connect_) {  // The peer would otherwise wait for an answer for ever.
    bound_to_ = std::exchange(peer_connect_, std::nullopt)->half;
    send_handshake(Handshake::Kind::refuse);
    bound_to_ = 0;
  }
}

bool VerbsLink::is_stalled(Time now) {
  if (!inactive_since_) inactive_since_ = now;
  if (now - *inactive_since_ < stall_timeout_) return false;
  stall_timeout_ = std::min(2 * stall_timeout_, kLongestStallTimeout);  // In case it is only slow.
  return true;
}

std::uint64_t VerbsLink::priority() const {
  return context_->address ^ peer_;
}

void VerbsLink::take_connection(Connection& connection) {
  connection_ = &connection;
  connection.holder = this;
  ++half_;
  inactive_since_.reset();
  Tracer& tracer = *context_->tracer;
  record_ = tracer.begin(SHARP_TRACE_CONNECTION, tracer.now(), [&](Record& record) {
    record.as.connection = {peer_name_, 0, code(LaneKind::verbs), SHARP_ENDING_CLOSED};
  });
  try {
    address_ = connection.open(*context_->platform, context_->reachability->to(peer_));
    if (peer_connect_) bind();
    send_handshake(Handshake::Kind::connect);
  } catch (const Error& error) {
    fail(error);
    context_->schedule(*this);
  }
}

void VerbsLink::bind() {
  connection_->bind(peer_connect_->address);
  bound_to_ = peer_connect_->half;
  established_ = peer_connect_->bound_to == half_;
  peer_has_work_ = peer_connect_->has_work != 0;
  peer_connect_.reset();
  ++context_->counters->connections;
  if (record_) record_->as.connection.made = context_->tracer->now();
}

void VerbsLink::release_connection(sharp_trace_ending ending, bool tells_peer) {
  if (record_) record_->as.connection.ending = code(ending);
  record_.end(ending == SHARP_ENDING_FAILED ? Status::unreachable : Status::ok);
  if (connection_ != nullptr) {
    context_->drain(*connection_);
    queue_.doubt_posted(half_, *context_->registry);
    received_ = connection_->by_peer_rail(received_);
    if (tells_peer) send_handshake(Handshake::Kind::close);
    std::exchange(connection_, nullptr)->holder = nullptr;
    oldest_live_half_ = std::max(oldest_live_half_, bound_to_ + 1);
    if (queue_.size() > 0 || peer_connect_) context_->schedule(*this);
  }
  bound_to_ = 0;
  established_ = peer_has_work_ = false;
  received_ = {};
  deferred_error_.reset();
}

void VerbsLink::on_handshake(const Handshake& message) {
  if (message.kind == Handshake::Kind::connect) {
    on_connect(message);
  } else if (message.kind == Handshake::Kind::close) {
    on_close(message);
  } else if (connection_ != nullptr && message.bound_to == half_) {
    context_->warn("a peer cannot set up its end of a connection");
    give_up();
  }
  submit();
}

void VerbsLink::on_connect(const Handshake& message) {
  if (message.half < oldest_live_half_) return;
  if (bound_to_ != 0 && bound_to_ != message.half) close_connection();
  oldest_live_half_ = message.half;

  const bool is_for_this_half = connection_ != nullptr && message.bound_to == half_;
  if (message.bound_to != 0 && !is_for_this_half) {
    return;  // The peer closes that half when it hears that ours has closed.
  }
  inactive_since_.reset();
  if (bound_to_ != 0) {
    established_ |= is_for_this_half;
    return;
  }
  peer_connect_ = message;
  const bool peer_goes_first = message.bound_to == 0 && peer_ < context_->address;
  if (connection_ == nullptr || peer_goes_first) return;
  try {
    bind();
    send_handshake(Handshake::Kind::connect);
  } catch (const Error& error) {
    fail(error);
  }
}

void VerbsLink::on_close(const Handshake& close) {
  oldest_live_half_ = std::max(oldest_live_half_, close.half + 1);
  if (peer_connect_ && peer_connect_->half <= close.half) peer_connect_.reset();
  if (connection_ != nullptr && (bound_to_ == close.half || close.bound_to == half_)) {
    // A peer that has nothing in doubt needs no answer, and may be closing its endpoint.
    const bool is_settled =
        bound_to_ == close.half && close.bound_to == half_ && close.has_work == 0;
    release_connection(SHARP_ENDING_CLOSED, !is_settled);
  }
  const std::size_t before = queue_.size();
  queue_.settle(close.bound_to, close.received);
  if (queue_.size() < before) forget_failures();
}

void VerbsLink::send_handshake(Handshake::Kind kind) {
  const bool has_work =
      kind == Handshake::Kind::close ? queue_.has_in_doubt() : queue_.has_waiting();
  const Handshake message{kind,      has_work ? 1U : 0U, context_->address, half_,
                          bound_to_, address_,           received_};
  context_->control->send(*setup_, bytes_of(message));
}

}  // namespace sharp::verbs
