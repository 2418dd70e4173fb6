#include "engine/exec/chunk_runner.hpp"

#include <algorithm>
#include <utility>

#include "base/streaming.hpp"
#include "reduce/float_environment.hpp"

namespace sharp {
namespace {

void require_intact(const Message& message, Rank from) {
  if (!message.is_intact()) [[unlikely]] {
    throw Error(Status::canceled, "rank {} has taken its data back", from);
  }
}

}  // namespace

void ChunkRunner::begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request,
                        FlowIndex flow, std::size_t first, std::size_t count) {
  channel_ = &channel;
  scratch_ = &scratch;
  request_ = &request;
  flow_ = flow;
  cursor_ = {};
  chunk_.begin(request, first, count);
  cursor_ = Cursor(plan());
  if (plan().work_blocks == 0) return;
  work_owner_ = &scratch_->take();
  chunk_.set_work(
      work_owner_->reserve(chunk_.work_size(), channel_->log.lanes().stable_memory()).data());
}

// The protocol is inlined into this loop. What only long messages and failures need is marked
// noinline, and so stays out of it.
[[gnu::flatten]] bool ChunkRunner::run() {
  for (; !cursor_.done(); cursor_.advance()) {
    const Step& step = cursor_.step();
    switch (step.action) {
      case Action::receive:
      case Action::borrow:
        if (!open(step)) return blocked();
        break;
      case Action::send:
        if (!send(step)) return blocked();
        break;
      case Action::wait:
        if (!wait()) return false;
        break;
      case Action::include: include(step); break;
      case Action::reduce: reduce(step); break;
      case Action::copy: copy(step); break;
      case Action::offload:
      case Action::collect:
        if (!offload(step)) return false;
        break;
      case Action::loop: break;  // The cursor takes these itself.
    }
  }
  release_work();
  if (call().may_stream) finish_streaming();
  return zero_copy_.finish(*channel_);
}

// What a step waits for may never come if an earlier transfer of the round has failed.
[[gnu::noinline]] bool ChunkRunner::blocked() {
  if (sends_.status != Status::ok) channel_->throw_failure(sends_);
  for (Receive& receive : receives()) {
    if (receive.rendezvous.completion.status == Status::ok) continue;
    receive.rendezvous.has_landed(*channel_, flow_of(receive), receive.size,
                                  receive.record);  // Throws.
  }
  return false;
}

bool ChunkRunner::open(const Step& step) {
  if (receive_count_ > 0 && receives().back().state == Receive::State::exposing) {
    return expose(receives().back());
  }
  Receive& receive = receives_[receive_count_];
  const Place place = destination();
  receive.size = chunk_.size_of(place);
  if (chunk_.omits(receive.size)) return true;
  receive.announced = chunk_.announced(place);
  receive.from = step.index;
  const bool is_eager = channel_->is_eager(flow_of(receive), receive.size);
  if (is_eager && !channel_->expect(receive.from, flow_, receive.size, sends_, receive.record)) {
    return false;
  }

  ++receive_count_;
  receive.state = is_eager ? Receive::State::eager : Receive::State::exposing;
  receive.borrowed = step.action == Action::borrow;
  receive.is_streamed = is_streamed(step);
  receive.target = receive.borrowed ? nullptr : chunk_.address(place);
  if (is_eager) return true;

  if (receive.borrowed) {
    receive.scratch = &scratch_->take();
    receive.target =
        receive.scratch->reserve(receive.size, channel_->log.lanes().stable_memory()).data();
  }
  receive.rendezvous.reset();
  return expose(receive);
}

bool ChunkRunner::expose(Receive& receive) {
  if (!receive.rendezvous.start(*channel_, flow_of(receive), {receive.target, receive.size},
                                receive.record)) {
    return false;
  }
  receive.state = Receive::State::exposed;
  return true;
}

bool ChunkRunner::send(const Step& step) {
  const Place place = source();
  const Bytes data(chunk_.address(place), chunk_.size_of(place));
  if (chunk_.omits(data.size())) return true;
  const Announcement announcement(*channel_, chunk_.announced(place));
  const std::span<const Rank> peers = plan().peers_of(step);
  for (const Link* has_copy = nullptr; peers_served_ < peers.size(); ++peers_served_) {
    const FlowRef to = channel_->routes.find(peers[peers_served_], flow_, data.size());
    const Link* previous = std::exchange(has_copy, nullptr);
    if (data.size() >= ZeroCopy::kShortest && send_in_place(step, to, data)) continue;
    if (channel_->is_eager(to, data.size())) {
      if (!channel_->send(to, data, hint_for(peers.size() == 1, previous, *to.link), sends_)) {
        return false;
      }
      has_copy = to.link;
    } else if (!rendezvous_.put(*channel_, to, data, sends_)) {
      return false;
    }
  }
  peers_served_ = 0;
  return true;
}

// Tries to do without a staging copy.
[[gnu::noinline]] bool ChunkRunner::send_in_place(const Step& step, const FlowRef& to, Bytes data) {
  if (zero_copy_.send_direct(*channel_, to, data, sends_)) return true;
  // The peer may read a reference until the chunk ends, so this rank must not write there again.
  const bool is_constant = step.buffer == Buffer::input && !request_->is_in_place;
  if (step.buffer == Buffer::work || !(step.is_last_use || is_constant)) return false;

  DirectWriteTarget target;
  if (step.offers_direct_write) {
    target.place = chunk_.address({Buffer::output, cursor_.blocks()});
    for (const Receive& open : receives()) {
      if (open.from == to.peer && open.state == Receive::State::eager) ++target.number;
    }
  }
  return zero_copy_.send_reference(*channel_, to, data, target) ||
         (call().is_single_copy && zero_copy_.send_private(*channel_, to, data));
}

bool ChunkRunner::is_streamed(const Step& step) const {
  return (request_->is_in_place ? call().may_stream_in_place : call().may_stream) &&
         step.is_last_use && step.target == Buffer::output;
}

bool ChunkRunner::take(Receive& receive) {
  const Announcement announcement(*channel_, receive.announced);
  return channel_->receive(flow_of(receive), receive.size, receive.message, receive.record);
}

[[gnu::noinline]] void ChunkRunner::fetch(Receive& receive) {
  if (receive.borrowed) {
    throw Error(Status::invalid, "rank {} has sent an operand by address", receive.from);
  }
  const bool is_done = receive.message.from->zero_copy()->fetch(receive.message, receive.target);
  require_intact(receive.message, receive.from);
  if (!is_done) return;
  receive.state = Receive::State::arrived;
  receive.message.release();
}

bool ChunkRunner::wait() {
  bool have_all_arrived = true;
  for (Receive& receive : receives()) {
    if (receive.state == Receive::State::exposed &&
        receive.rendezvous.has_landed(*channel_, flow_of(receive), receive.size, receive.record)) {
      receive.state = Receive::State::arrived;
    } else if (receive.state == Receive::State::eager && take(receive)) {
      const bool is_here = !receive.message.needs_fetch();
      receive.state = is_here ? Receive::State::arrived : Receive::State::fetching;
      if (is_here && !receive.borrowed) {
        write_bytes(receive.target, receive.message.payload(), receive.is_streamed);
        require_intact(receive.message, receive.from);
        receive.message.release();
      }
    }
    if (receive.state == Receive::State::fetching) [[unlikely]] {
      fetch(receive);
    }
    have_all_arrived &= receive.state == Receive::State::arrived;
  }
  if (!channel_->end_round(sends_, have_all_arrived)) return false;
  if (std::ranges::none_of(receives(), &Receive::borrowed)) receive_count_ = 0;
  return true;
}

// The blocks stand in for a borrowed message that has arrived.
void ChunkRunner::include(const Step& step) {
  Receive& operand = receives_[receive_count_++];
  operand.state = Receive::State::arrived;
  operand.borrowed = true;
  operand.target = chunk_.address(step.source(cursor_.blocks()));
}

void ChunkRunner::reduce(const Step& step) {
  if (const std::size_t size = chunk_.size_of(source()); size > 0) {
    std::array<const std::byte*, kWidestTeam> all;
    all[step.position] = chunk_.address(source());
    std::size_t others = 0;
    for (const Receive& receive : receives()) {
      if (!receive.borrowed) continue;
      all[others + (others >= step.position ? 1 : 0)] =
          receive.target != nullptr ? receive.target : receive.message.payload().data();
      ++others;
    }
    const std::span operands(all.data(), others + 1);
    const MutableBytes target(chunk_.address(destination()), size);
    const bool has_kernel = !is_user(call().op);
    if (has_kernel && is_streamed(step)) {
      reduce_streaming(target, operands);
    } else if (!has_kernel || !reduce_into_peer(target, operands)) {
      call().reduce(target.data(), operands, size, *scratch_,
                    channel_->log.lanes().stable_memory());
    }
  }
  for (Receive& receive : receives()) {
    require_intact(receive.message, receive.from);
    // A slot is worth keeping only if the reply is in it already.
    if (receive.message.offers_direct_write() &&
        (receive.message.owner->is_zcopy() || zero_copy_.has_written_for(receive.from))) {
      zero_copy_.keep_target(receive.from, receive.message);
    }
    release(receive);
  }
  receive_count_ = 0;
}

// If the result is about to be sent to a rank that has offered a direct write, one pass writes it
// to this rank's buffer and to that rank's.
[[gnu::noinline]] bool ChunkRunner::reduce_into_peer(MutableBytes target,
                                                     std::span<const std::byte*> operands) {
  const auto offer = std::ranges::find_if(
      receives(), [](const Receive& receive) { return receive.message.offers_direct_write(); });
  if (offer == receives().end() || target.size() < ZeroCopy::kShortest) return false;

  Cursor next = cursor_;
  do {
    next.advance();
  } while (!next.done() && next.step().action == Action::receive);
  if (next.done() || next.step().action != Action::send ||
      next.step().buffer != cursor_.step().target ||
      next.blocks() != cursor_.step().moved(cursor_.blocks()) ||
      std::ranges::count(plan().peers_of(next.step()), offer->from) == 0) {
    return false;
  }
  // A reply in a slot gains nothing if one write or a reference can serve its readers.
  const bool is_in_slot = !offer->message.owner->is_zcopy();
  if (is_in_slot && (next.step().peer_count > 1 || zero_copy_.has_lent())) return false;
  return zero_copy_.write_early(flow_of(*offer), offer->message, [&](std::byte* place) {
    const DefaultFloatEnvironment environment(call().is_floating);
    call().kernel(target.data(), operands, target.size() / call().element_size, place);
  });
}

// It goes through a buffer that stays in the nearest cache, so that no kernel needs a second form.
[[gnu::noinline]] void ChunkRunner::reduce_streaming(MutableBytes target,
                                                     std::span<const std::byte*> operands) const {
  alignas(kCacheLine) std::array<std::byte, KiB> piece;
  const DefaultFloatEnvironment environment(call().is_floating);
  const std::size_t element_size = call().element_size;
  // Pieces end on the target's cache lines, if its elements do.
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(target.data()) % kCacheLine;
  std::size_t length = piece.size() - (skew % element_size == 0 ? skew : 0);
  for (; !target.empty(); length = piece.size()) {
    length = std::min(length, target.size());
    call().kernel(piece.data(), operands, length / element_size, nullptr);
    stream_bytes(target.data(), Bytes(piece).first(length));
    target = target.subspan(length);
    for (const std::byte*& operand : operands) operand += length;
  }
}

void ChunkRunner::copy(const Step& step) const {
  chunk_.copy(source(), destination(), is_streamed(step));
  channel_->log.tracer().lapse();
}

// Without aggregators, the steps between these two do all the work.
[[gnu::noinline]] bool ChunkRunner::offload(const Step& step) {
  Offload* offload = call().offload;
  if (offload == nullptr) return true;
  const Offload::Work work{flow_, request_, &chunk_, &step, &sends_};
  if (step.action == Action::offload) at_offload_ = cursor_;
  switch (step.action == Action::offload ? offload->offload(work) : offload->collect(work)) {
    case Offload::Next::wait: return false;
    case Offload::Next::exchange: cursor_ = at_offload_; break;
    case Offload::Next::collect: cursor_.skip_to_before(Action::collect); break;
    case Offload::Next::go_on: break;
  }
  return true;
}

void ChunkRunner::release_work() {
  if (work_owner_ != nullptr) [[unlikely]] {
    scratch_->give_back(*std::exchange(work_owner_, nullptr));
  }
}

void ChunkRunner::release(Receive& receive) const {
  receive.message.release();
  if (receive.scratch != nullptr) scratch_->give_back(*std::exchange(receive.scratch, nullptr));
}

void ChunkRunner::cancel() {
  if (call().offload != nullptr) call().offload->cancel(flow_);
  rendezvous_.cancel();
  channel_->cancel(sends_);
  channel_->cancel(zero_copy_.references);
  zero_copy_.finish(*channel_);
  is_canceled_ = true;
  finish_streaming();
  withdraw_targets();
  for (Receive& receive : receives()) {
    if (receive.state != Receive::State::fetching) receive.message.release();
    receive.record.end(Status::canceled);
    channel_->cancel(receive.rendezvous.completion);
  }
}

// Returns whether no sender can write to the caller's buffer any more.
bool ChunkRunner::withdraw_targets() {
  bool are_withdrawn = true;
  for (Receive& receive : receives()) {
    if (receive.state != Receive::State::fetching) continue;
    if (receive.message.from->zero_copy()->withdraw(receive.message)) {
      receive.state = Receive::State::arrived;
    } else {
      are_withdrawn = false;
    }
  }
  return are_withdrawn;
}

bool ChunkRunner::drain() {
  const auto is_pending = [](const Receive& each) {
    return each.rendezvous.completion.pending > 0;
  };
  if (call().offload != nullptr && !call().offload->drain(flow_)) return false;
  if (!withdraw_targets() || !zero_copy_.finish(*channel_) || sends_.pending > 0 ||
      std::ranges::any_of(receives(), is_pending)) {
    return false;
  }
  for (Receive& receive : receives()) {
    release(receive);
    receive.rendezvous.reset();
  }
  release_work();
  receive_count_ = peers_served_ = 0;
  is_canceled_ = false;
  return sends_.reset() && zero_copy_.references.reset();
}

std::optional<Rank> ChunkRunner::first_awaited() const {
  if (cursor_.done()) return std::nullopt;
  if (cursor_.step().action == Action::send) return plan().peers_of(cursor_.step())[peers_served_];
  if (cursor_.step().action == Action::receive || cursor_.step().action == Action::borrow) {
    return cursor_.step().index;
  }
  for (const Receive& receive : std::span(receives_.data(), receive_count_)) {
    if (receive.state != Receive::State::arrived) return receive.from;
  }
  return call().offload != nullptr ? call().offload->awaited_member(flow_) : std::nullopt;
}

// An eager message is not looked for until the round's wait, and may be here long before that.
void ChunkRunner::find_awaited(std::vector<Rank>& ranks) const {
  if (const std::optional<Rank> first = first_awaited()) ranks.push_back(*first);
  const bool is_waiting = !cursor_.done() && cursor_.step().action == Action::wait;
  for (const Receive& receive : std::span(receives_.data(), receive_count_)) {
    if (receive.rendezvous.completion.pending > 0 || receive.state == Receive::State::fetching ||
        (is_waiting && receive.state == Receive::State::eager)) {
      ranks.push_back(receive.from);
    }
  }
  channel_->find_recipients(sends_, ranks);
  if (cursor_.done() || is_canceled_) channel_->find_recipients(zero_copy_.references, ranks);
}

void ChunkRunner::detach_borrowed() {
  for (Receive& receive : receives()) receive.message.detach();
}

}  // namespace sharp
