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

void write_bytes(std::byte* target, Bytes data, bool is_streamed) {
  if (target == data.data()) return;
  is_streamed ? stream_bytes(target, data) : copy_short(target, data);
}

}  // namespace

void ChunkRunner::begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request) {
  channel_ = &channel;
  scratch_ = &scratch;
  request_ = &request;
  cursor_ = Cursor(plan());
  // The general way to get a work buffer serves the fast path too.
  if (plan().work_blocks > 0 && call().is_short) select_chunk(0, 0, call().count);
}

[[gnu::noinline]] void ChunkRunner::select_chunk(FlowIndex flow, std::size_t first,
                                                 std::size_t count) {
  const std::uint32_t parts = plan().layout.sectioned ? 1 : plan().layout.blocks;
  flow_ = flow;
  chunk_offset_ = first * call().element_size;
  per_block_ = count / parts;
  longer_blocks_ = count % parts;
  if (plan().work_blocks == 0) return;
  work_owner_ = &scratch_->take();
  const std::size_t size = elements_before(plan().work_blocks) * call().element_size;
  work_ = work_owner_->reserve(size, channel_->log.lanes().stable_memory()).data();
}

// The protocol is inlined into this one loop. What only long messages and failures need is marked
// noinline, and so stays out of it.
template <Path P>
[[gnu::flatten]] bool ChunkRunner::run() {
  for (; !cursor_.done(); cursor_.advance()) {
    const Step& step = cursor_.step();
    switch (step.action) {
      case Action::receive:
      case Action::borrow:
        if (!open<P>(step)) return blocked();
        break;
      case Action::send:
        if (!send<P>(step)) return blocked();
        break;
      case Action::wait:
        if (!wait<P>()) return false;
        break;
      case Action::reduce: reduce<P>(step); break;
      case Action::copy: copy<P>(step); break;
      case Action::loop: break;  // The cursor takes these itself.
    }
  }
  release_work();
  if (P == Path::fast) {
    if (call().chosen->is_one_way) prefetch_next_call();
    return true;
  }
  if (call().may_stream) finish_streaming();
  return zero_copy_.finish(*channel_);
}

// A one-way collective returns before its cache lines have moved, so prefetch the next call's.
[[gnu::noinline]] void ChunkRunner::prefetch_next_call() const {
  for (const Step& step : plan().steps) {
    const std::size_t size = step.blocks.count * call().section_size;
    if (step.action == Action::send) {
      for (const Rank to : plan().peers_of(step)) {
        channel_->routes[to].link->prefetch(Direction::send, size);
      }
    } else if (step.action == Action::receive || step.action == Action::borrow) {
      channel_->routes[step.index].link->prefetch(Direction::receive, size);
    }
  }
}

// What a step waits for may never come if an earlier transfer of the round has failed.
[[gnu::noinline]] bool ChunkRunner::blocked() {
  if (sends_.status != Status::ok) channel_->throw_failure(sends_);
  for (Receive& receive : receives()) {
    if (receive.rendezvous.completion.status == Status::ok) continue;
    receive.rendezvous.has_landed(*channel_, receive.from, receive.size,
                                  receive.record);  // Throws.
  }
  return false;
}

std::size_t ChunkRunner::elements_before(std::uint32_t block) const {
  return block * per_block_ + std::min<std::size_t>(block, longer_blocks_);
}

template <Path P>
std::size_t ChunkRunner::elements() const {
  if (P == Path::fast) return cursor_.step().blocks.count * call().count;
  const Blocks blocks = cursor_.blocks();
  return elements_before(blocks.first + blocks.count) - elements_before(blocks.first);
}

template <Path P>
std::byte* ChunkRunner::address(Buffer buffer, std::uint32_t block) const {
  auto* input = const_cast<std::byte*>(request_->input);  // NOLINT(*-const-cast): never written.
  std::byte* start = buffer == Buffer::input    ? input
                     : buffer == Buffer::output ? request_->output
                                                : work_;
  if (P == Path::fast) return start + block * call().section_size;
  const std::size_t packed = elements_before(block) * call().element_size;
  if (buffer == Buffer::work) return start + packed;
  return start + chunk_offset_ + (plan().layout.sectioned ? block * call().section_size : packed);
}

template <Path P>
bool ChunkRunner::open(const Step& step) {
  if (P == Path::general && receive_count_ > 0 &&
      receives().back().state == Receive::State::exposing) {
    return expose(receives().back());
  }
  const std::size_t size = elements<P>() * call().element_size;
  const bool is_eager = P == Path::fast || channel_->is_eager(step.index, size);
  Receive& receive = receives_[receive_count_];
  if (is_eager &&
      !channel_->expect(step.index, P == Path::fast ? 0 : flow_, size, sends_, receive.record)) {
    return false;
  }

  ++receive_count_;
  receive.state = is_eager ? Receive::State::eager : Receive::State::exposing;
  receive.borrowed = step.action == Action::borrow;
  receive.is_streamed = P == Path::general && is_streamed(step);
  receive.from = step.index;
  receive.size = size;
  if (!receive.borrowed) receive.target = address<P>(step.target, cursor_.blocks().first);
  if (is_eager) return true;

  if (receive.borrowed) {
    receive.scratch = &scratch_->take();
    receive.target = receive.scratch->reserve(size, channel_->log.lanes().stable_memory()).data();
  }
  receive.rendezvous.reset();
  return expose(receive);
}

bool ChunkRunner::expose(Receive& receive) {
  if (!receive.rendezvous.start(*channel_, receive.from, flow_, {receive.target, receive.size},
                                receive.record)) {
    return false;
  }
  receive.state = Receive::State::exposed;
  return true;
}

template <Path P>
bool ChunkRunner::send(const Step& step) {
  const Bytes data(address<P>(step.buffer, cursor_.blocks().first),
                   elements<P>() * call().element_size);
  const std::span<const Rank> peers = plan().peers_of(step);
  const SendHint first = peers.size() == 1 ? SendHint::single_reader : SendHint::fresh;

  for (const Link* has_copy = nullptr; peers_served_ < peers.size(); ++peers_served_) {
    const Rank to = peers[peers_served_];
    const Link* previous = std::exchange(has_copy, nullptr);
    if (P == Path::general && data.size() >= ZeroCopy::kShortest && send_in_place(step, to, data)) {
      continue;
    }
    if (P == Path::general && !channel_->is_eager(to, data.size())) {
      if (!rendezvous_.put(*channel_, to, flow_, data, sends_)) return false;
      continue;
    }
    has_copy = &channel_->routes.link(to, data.size());
    const bool repeats = previous != nullptr && previous->kind() == has_copy->kind();
    if (!channel_->send(to, P == Path::fast ? 0 : flow_, data,
                        repeats ? SendHint::same_as_last : first, sends_)) {
      return false;
    }
  }
  peers_served_ = 0;
  return true;
}

// Tries to do without a staging copy.
[[gnu::noinline]] bool ChunkRunner::send_in_place(const Step& step, Rank to, Bytes data) {
  if (zero_copy_.send_direct(*channel_, to, flow_, data, sends_)) return true;
  // The peer may read a reference until the chunk ends, so this rank must not write there again.
  const bool is_constant = step.buffer == Buffer::input && !request_->is_in_place;
  if (step.buffer == Buffer::work || !(step.is_last_use || is_constant)) return false;

  DirectWriteTarget target;
  if (step.offers_direct_write) {
    target.place = address<Path::general>(Buffer::output, cursor_.blocks().first);
    for (const Receive& open : receives()) {
      if (open.from == to && open.state == Receive::State::eager) ++target.number;
    }
  }
  return zero_copy_.send_reference(*channel_, to, flow_, data, target);
}

bool ChunkRunner::is_streamed(const Step& step) const {
  return call().may_stream && !request_->is_in_place && step.is_last_use &&
         step.target == Buffer::output;
}

template <Path P>
bool ChunkRunner::wait() {
  bool finished = true;
  bool any_borrowed = false;
  for (Receive& receive : receives()) {
    any_borrowed |= receive.borrowed;
    if (receive.state == Receive::State::arrived) continue;
    const bool is_eager = P == Path::fast || receive.state == Receive::State::eager;
    if (is_eager ? !channel_->receive(receive.from, P == Path::fast ? 0 : flow_, receive.size,
                                      receive.message, receive.record)
                 : !receive.rendezvous.has_landed(*channel_, receive.from, receive.size,
                                                  receive.record)) {
      finished = false;
      continue;
    }
    if (is_eager && !receive.borrowed) {
      write_bytes(receive.target, receive.message.payload(),
                  P == Path::general && receive.is_streamed);
      if (P == Path::general) require_intact(receive.message, receive.from);
      receive.message.release();
    }
    receive.state = Receive::State::arrived;
  }
  if (sends_.status != Status::ok) [[unlikely]] {
    channel_->throw_failure(sends_);
  }
  if (sends_.pending > 0) return false;
  sends_.end_records(Status::ok);
  if (!finished) return false;
  channel_->log.tracer().lapse();  // A copy or a reduction comes between this and the next step.
  if (!any_borrowed) receive_count_ = 0;
  return true;
}

template <Path P>
void ChunkRunner::reduce(const Step& step) {
  if (const std::size_t count = elements<P>(); count > 0) {
    const Blocks blocks = cursor_.blocks();
    std::array<const std::byte*, kMaxFanIn + 1> all;
    all[step.position] = address<P>(step.buffer, blocks.first);
    std::size_t others = 0;
    for (const Receive& receive : receives()) {
      if (!receive.borrowed) continue;
      const bool is_in_scratch = P == Path::general && receive.scratch != nullptr;
      all[others + (others >= step.position ? 1 : 0)] =
          is_in_scratch ? receive.target : receive.message.payload().data();
      ++others;
    }
    const std::span operands(all.data(), others + 1);
    const DefaultFloatEnvironment environment(call().is_floating);
    std::byte* target = address<P>(step.target, step.moved(blocks).first);
    if (P == Path::general && is_streamed(step)) {
      reduce_streaming(target, operands);
    } else if (P == Path::fast || !reduce_into_peer(target, operands)) {
      call().kernel(target, operands, count, nullptr);
    }
  }
  for (Receive& receive : receives()) {
    if (P == Path::general) {
      require_intact(receive.message, receive.from);
      if (receive.message.offers_direct_write())
        zero_copy_.keep_target(receive.from, receive.message);
    }
    P == Path::fast ? receive.message.release() : release(receive);
  }
  receive_count_ = 0;
}

// If the result is about to be sent to a rank that has offered a direct write, one pass writes it
// to this rank's buffer and to that rank's.
[[gnu::noinline]] bool ChunkRunner::reduce_into_peer(std::byte* target,
                                                     std::span<const std::byte*> operands) {
  const auto offer = std::ranges::find_if(
      receives(), [](const Receive& receive) { return receive.message.offers_direct_write(); });
  if (offer == receives().end()) return false;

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
  return zero_copy_.write_early(
      *channel_, offer->from, flow_, offer->message,
      [&](std::byte* place) { call().kernel(target, operands, elements<Path::general>(), place); });
}

// It goes through a buffer that stays in the nearest cache, so that no kernel needs a second form.
[[gnu::noinline]] void ChunkRunner::reduce_streaming(std::byte* target,
                                                     std::span<const std::byte*> operands) const {
  alignas(kCacheLine) std::array<std::byte, KiB> piece;
  const std::size_t element_size = call().element_size;
  // Pieces end on the target's cache lines, if its elements do.
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(target) % kCacheLine;
  std::size_t length = piece.size() - (skew % element_size == 0 ? skew : 0);
  for (std::size_t left = elements<Path::general>() * element_size; left > 0;
       left -= std::exchange(length, piece.size())) {
    length = std::min(length, left);
    call().kernel(piece.data(), operands, length / element_size, nullptr);
    stream_bytes(target, Bytes(piece).first(length));
    target += length;
    for (const std::byte*& operand : operands) operand += length;
  }
}

// Only plans over sections copy. Their blocks are contiguous if the chunk is the whole vector.
template <Path P>
void ChunkRunner::copy(const Step& step) const {
  const Blocks from = cursor_.blocks();
  const std::size_t block_size =
      P == Path::fast ? call().section_size : per_block_ * call().element_size;
  const std::uint32_t run = block_size < call().section_size ? 1 : from.count;
  for (std::uint32_t i = 0; i < from.count; i += run) {
    write_bytes(address<P>(step.target, step.moved(from).first + i),
                {address<P>(step.buffer, from.first + i), run * block_size},
                P == Path::general && is_streamed(step));
  }
  channel_->log.tracer().lapse();
}

template bool ChunkRunner::run<Path::general>();
template bool ChunkRunner::run<Path::fast>();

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
  rendezvous_.cancel();
  sends_.end_records(sends_.status == Status::ok && sends_.pending > 0 ? Status::canceled
                                                                       : sends_.status);
  channel_->cancel(sends_);
  zero_copy_.references.end_records(Status::canceled);
  channel_->cancel(zero_copy_.references);
  zero_copy_.finish(*channel_);
  is_canceled_ = true;
  finish_streaming();
  for (Receive& receive : receives()) {
    receive.message.release();
    receive.record.end(Status::canceled);
    channel_->cancel(receive.rendezvous.completion);
  }
}

bool ChunkRunner::drain() {
  const auto is_pending = [](const Receive& each) {
    return each.rendezvous.completion.pending > 0;
  };
  if (!zero_copy_.finish(*channel_) || sends_.pending > 0 ||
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
  sends_.status = zero_copy_.references.status = Status::ok;
  sends_.failed_link = nullptr;
  return true;
}

std::optional<Rank> ChunkRunner::first_awaited() const {
  if (cursor_.done()) return std::nullopt;
  if (cursor_.step().action == Action::send) return plan().peers_of(cursor_.step())[peers_served_];
  if (cursor_.step().action != Action::wait) return cursor_.step().index;
  for (const Receive& receive : std::span(receives_.data(), receive_count_)) {
    if (receive.state != Receive::State::arrived) return receive.from;
  }
  return std::nullopt;
}

// An eager message is not looked for until the round's wait, and may be here long before that.
void ChunkRunner::find_awaited(std::vector<Rank>& ranks) const {
  if (const std::optional<Rank> first = first_awaited()) ranks.push_back(*first);
  const bool is_waiting = !cursor_.done() && cursor_.step().action == Action::wait;
  for (const Receive& receive : std::span(receives_.data(), receive_count_)) {
    if (receive.rendezvous.completion.pending > 0 ||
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
