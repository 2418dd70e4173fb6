#include "engine/exec/chunk_runner.hpp"

#include <algorithm>
#include <utility>

#include "base/streaming.hpp"
#include "reduce/float_environment.hpp"

namespace sharp {
namespace {

// Below this, a copy costs less than waiting for the reader.
constexpr std::size_t kShortestLoan = 8 * KiB + 1;

void require_intact(const Message& message, Rank from) {
  if (!message.is_intact()) [[unlikely]] {
    throw Error(Status::canceled, "rank {} has taken its data back", from);
  }
}

}  // namespace

void ChunkRunner::begin(const Job& job, FlowIndex index, std::size_t first, std::size_t count) {
  job_ = &job;
  cursor_ = Cursor(*job.plan);
  index_ = index;
  chunk_offset_ = first * job.element_size;
  chunk_size_ = count * job.element_size;
  const Layout& layout = job.plan->layout;
  undivided_ = layout.blocks == 1;
  per_block_ = count;
  longer_blocks_ = 0;
  if (!undivided_ && !layout.sectioned) {
    per_block_ = count / layout.blocks;
    longer_blocks_ = count % layout.blocks;
  }
  if (job.plan->work_blocks > 0) [[unlikely]] {
    work_owner_ = &job.scratch->take();
    work_ = work_owner_
                ->reserve(elements_before(job.plan->work_blocks) * job.element_size,
                          job.channel->stable_memory())
                .data();
  }
}

// Inlining the channel into this one loop shortens the path of small messages. What only long
// messages and failures need is marked to stay out of it.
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
      case Action::reduce: reduce(step); break;
      case Action::copy: copy(step); break;
      case Action::loop: break;  // The cursor takes these itself.
    }
  }
  let_go_of_work();
  if (!invitations_.empty()) invitations_.drop_all();
  if (job_->is_streamed) finish_streaming();
  return (references_.pending == 0 && references_.records.empty()) || await_loans();
}

[[gnu::noinline]] bool ChunkRunner::await_loans() {
  job_->channel->collect_references();
  if (references_.pending > 0) return false;
  references_.end_records(Status::ok);
  return true;
}

// What a step waits for may never come if an earlier transfer of the round has failed.
[[gnu::noinline]] bool ChunkRunner::blocked() {
  if (sends_.status != Status::ok) job_->channel->throw_failure(sends_);
  for (Receive& receive : receives()) {
    if (receive.completion.status != Status::ok) {
      job_->channel->has_landed(receive.from, receive.size, receive.completion,
                                receive.record);  // Throws.
    }
  }
  return false;
}

std::size_t ChunkRunner::elements_before(std::uint32_t block) const {
  return block * per_block_ + std::min<std::size_t>(block, longer_blocks_);
}

std::size_t ChunkRunner::elements() const {
  if (undivided_) return per_block_;
  const Blocks blocks = cursor_.blocks();
  return elements_before(blocks.first + blocks.count) - elements_before(blocks.first);
}

// The input is never written.
std::byte* ChunkRunner::address(Buffer buffer, std::uint32_t block) const {
  if (buffer == Buffer::work) [[unlikely]] {
    return work_ + elements_before(block) * job_->element_size;
  }
  auto* input = const_cast<std::byte*>(job_->input);  // NOLINT(*-const-cast)
  std::byte* chunk = (buffer == Buffer::input ? input : job_->output) + chunk_offset_;
  if (undivided_) return chunk;
  return chunk + (job_->plan->layout.sectioned ? block * job_->section_size
                                               : elements_before(block) * job_->element_size);
}

bool ChunkRunner::open(const Step& step) {
  if (opening_) return open_bulk(receives().back());

  const std::size_t bytes = size();
  const bool is_eager = job_->channel->is_eager(step.index, bytes);
  Receive& receive = receives_[receive_count_];
  if (is_eager && !job_->channel->expect(step.index, index_, bytes, sends_, receive.record)) {
    return false;
  }

  ++receive_count_;
  receive.borrowed = step.action == Action::borrow;
  receive.is_streamed = is_streamed(step);
  receive.from = step.index;
  receive.size = bytes;
  receive.target = receive.borrowed ? nullptr : address(step.target, cursor_.blocks().first);
  receive.scratch = nullptr;
  receive.completion = {};
  receive.message.owner = nullptr;
  receive.state = Receive::State::eager;
  return is_eager || open_bulk(receive);
}

[[gnu::noinline]] bool ChunkRunner::open_bulk(Receive& receive) {
  Channel& channel = *job_->channel;
  if (!std::exchange(opening_, true)) {
    receive.state = Receive::State::to_expose;
    if (receive.borrowed) {
      receive.scratch = &job_->scratch->take();
      receive.target = receive.scratch->reserve(receive.size, channel.stable_memory()).data();
    }
  }
  if (receive.state == Receive::State::to_expose) {
    if (!channel.expose(receive.from, {receive.target, receive.size}, receive.completion,
                        receive.cts, receive.record)) {
      return false;
    }
    receive.state = Receive::State::to_announce;
  }
  if (!channel.announce(receive.from, index_, receive.size, receive.cts, receive.completion)) {
    return false;
  }
  receive.state = Receive::State::exposed;
  opening_ = false;
  return true;
}

bool ChunkRunner::send(const Step& step) {
  Channel& channel = *job_->channel;
  const Bytes data(address(step.buffer, cursor_.blocks().first), size());
  const std::span<const Rank> peers = job_->plan->peers_of(step);

  for (; sends_to_skip_ > 0 && peers_served_ < peers.size(); --sends_to_skip_) ++peers_served_;
  const SendHint first = peers.size() == 1 ? SendHint::single_reader : SendHint::fresh;

  for (bool has_copy = false; peers_served_ < peers.size(); ++peers_served_) {
    const Rank to = peers[peers_served_];
    if (data.size() >= kShortestLoan && send_in_place(step, to, data)) {
      has_copy = false;
    } else if (channel.is_eager(to, data.size())) {
      const bool repeats = std::exchange(has_copy, true) &&
                           channel.same_lane(to, peers[peers_served_ - 1], data.size());
      if (!channel.send(to, index_, data, repeats ? SendHint::same_as_last : first, sends_)) {
        return false;
      }
    } else if (!put(to, data)) {
      return false;
    }
  }
  peers_served_ = 0;
  return true;
}

// Tries to do without a staging copy.
[[gnu::noinline]] bool ChunkRunner::send_in_place(const Step& step, Rank to, Bytes data) {
  Channel& channel = *job_->channel;
  if (invitations_.answer(channel, to, index_, data, sends_)) return true;
  if (!may_lend(step)) return false;

  DirectWriteTarget target;
  if (step.offers_direct_write) {
    target.place = address(Buffer::output, cursor_.blocks().first);
    for (const Receive& open : receives()) {
      if (open.from == to && open.state == Receive::State::eager) ++target.number;
    }
  }
  return channel.send_reference(to, index_, data, target, references_);
}

bool ChunkRunner::may_lend(const Step& step) const {
  return step.buffer != Buffer::work &&
         (step.is_last_use || (step.buffer == Buffer::input && !job_->is_in_place));
}

bool ChunkRunner::is_streamed(const Step& step) const {
  return job_->is_streamed && step.is_last_use && step.target == Buffer::output;
}

void ChunkRunner::write(std::byte* target, Bytes data, bool is_streamed) {
  if (target == data.data()) return;
  is_streamed ? stream_bytes(target, data) : copy_bytes(target, data);
}

[[gnu::noinline]] bool ChunkRunner::put(Rank to, Bytes data) {
  if (!cts_) {
    ClearToSend cts;
    if (!job_->channel->take_ticket(to, index_, data.size(), cts)) return false;
    cts_ = cts;
  }
  if (!job_->channel->put(to, *cts_, data, sends_)) return false;
  cts_.reset();
  return true;
}

bool ChunkRunner::wait() {
  bool finished = true;
  bool any_borrowed = false;
  for (Receive& receive : receives()) {
    finished &= has_arrived(receive);
    any_borrowed |= receive.borrowed;
  }
  if (sends_.status != Status::ok) [[unlikely]] {
    job_->channel->throw_failure(sends_);
  }
  if (sends_.pending > 0) return false;
  sends_.end_records(Status::ok);
  if (!finished) return false;
  job_->channel->tracer().lapse();  // A copy or a reduction comes between this and the next step.
  if (!any_borrowed) receive_count_ = 0;
  return true;
}

bool ChunkRunner::has_arrived(Receive& receive) {
  Channel& channel = *job_->channel;
  if (receive.state == Receive::State::eager) {
    if (!channel.receive(receive.from, index_, receive.size, receive.message, receive.record)) {
      return false;
    }
    if (!receive.borrowed) {
      write(receive.target, receive.message.payload(), receive.is_streamed);
      require_intact(receive.message, receive.from);
      receive.message.release();
    }
  } else if (receive.state == Receive::State::exposed) {
    if (!channel.has_landed(receive.from, receive.size, receive.completion, receive.record)) {
      return false;
    }
  }
  receive.state = Receive::State::arrived;
  return true;
}

void ChunkRunner::reduce(const Step& step) {
  if (size() > 0) {
    const Blocks blocks = cursor_.blocks();
    std::array<const std::byte*, kMaxFanIn + 1> operands;
    operands[step.position] = address(step.buffer, blocks.first);
    std::size_t count = 0;
    for (const Receive& receive : receives()) {
      if (!receive.borrowed) continue;
      operands[count + (count >= step.position ? 1 : 0)] =
          receive.scratch != nullptr ? receive.target : receive.message.payload().data();
      ++count;
    }
    const DefaultFloatEnvironment environment(job_->floating);
    std::byte* target = address(step.target, step.moved(blocks).first);
    if (is_streamed(step)) {
      reduce_streaming(target, {operands.data(), count + 1});
    } else if (size() < kShortestLoan || !reduce_into_reply(target, {operands.data(), count + 1})) {
      job_->kernel(target, {operands.data(), count + 1}, elements(), nullptr);
    }
    for (Receive& receive : receives()) {
      require_intact(receive.message, receive.from);
      if (receive.message.offers_direct_write()) invitations_.keep(receive.from, receive.message);
    }
  }
  for (Receive& receive : receives()) let_go(receive);
  receive_count_ = 0;
}

// If the result is about to be sent to a rank that has invited it, one pass writes it here and
// there.
[[gnu::noinline]] bool ChunkRunner::reduce_into_reply(std::byte* target,
                                                      std::span<const std::byte*> operands) {
  const auto inviter = std::ranges::find_if(
      receives(), [](const Receive& receive) { return receive.message.offers_direct_write(); });
  if (inviter == receives().end()) return false;

  Cursor next = cursor_;
  do {
    next.advance();
  } while (!next.done() && next.step().action == Action::receive);
  if (next.done() || next.step().action != Action::send ||
      next.step().buffer != cursor_.step().target ||
      next.blocks() != cursor_.step().moved(cursor_.blocks()) ||
      std::ranges::count(job_->plan->peers_of(next.step()), inviter->from) == 0) {
    return false;
  }
  return invitations_.write_early(
      *job_->channel, inviter->from, index_, inviter->message,
      [&](std::byte* place) { job_->kernel(target, operands, elements(), place); });
}

// Through a buffer that stays in the nearest cache, so that no kernel needs a second form.
[[gnu::noinline]] void ChunkRunner::reduce_streaming(std::byte* target,
                                                     std::span<const std::byte*> operands) const {
  alignas(kCacheLine) std::array<std::byte, KiB> piece;
  // Pieces end on the target's cache lines, if its elements do.
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(target) % kCacheLine;
  std::size_t length = piece.size() - (skew % job_->element_size == 0 ? skew : 0);
  for (std::size_t left = size(); left > 0; left -= std::exchange(length, piece.size())) {
    length = std::min(length, left);
    job_->kernel(piece.data(), operands, length / job_->element_size, nullptr);
    stream_bytes(target, Bytes(piece).first(length));
    target += length;
    for (const std::byte*& operand : operands) operand += length;
  }
}

[[gnu::noinline]] void ChunkRunner::copy(const Step& step) const {
  const Blocks from = cursor_.blocks();
  const Blocks to = step.moved(from);
  const bool has_gaps = chunk_size_ < job_->section_size;
  const std::uint32_t run = has_gaps ? 1 : from.count;
  for (std::uint32_t i = 0; i < from.count; i += run) {
    const std::byte* source = address(step.buffer, from.first + i);
    std::byte* target = address(step.target, to.first + i);
    write(target, {source, run * chunk_size_}, is_streamed(step));
  }
  job_->channel->tracer().lapse();
}

void ChunkRunner::let_go_of_work() {
  if (work_owner_ != nullptr) [[unlikely]] {
    job_->scratch->give_back(*std::exchange(work_owner_, nullptr));
  }
}

void ChunkRunner::let_go(Receive& receive) const {
  receive.message.release();
  if (receive.scratch != nullptr) job_->scratch->give_back(*receive.scratch);
}

void ChunkRunner::cancel() {
  Channel& channel = *job_->channel;
  if (cts_) {
    channel.decline(job_->plan->peers_of(cursor_.step())[peers_served_], size(), *cts_);
  }
  cts_.reset();
  sends_.end_records(sends_.status == Status::ok && sends_.pending > 0 ? Status::canceled
                                                                       : sends_.status);
  channel.cancel(sends_);
  references_.end_records(Status::canceled);
  channel.cancel(references_);
  is_canceled_ = true;
  invitations_.drop_all();
  finish_streaming();
  for (Receive& receive : receives()) {
    receive.message.release();
    receive.record.end(Status::canceled);
    channel.cancel(receive.completion);
  }
}

bool ChunkRunner::drain() {
  const auto is_pending = [](const Receive& receive) { return receive.completion.pending > 0; };
  if (references_.pending > 0) job_->channel->collect_references();
  if (sends_.pending > 0 || references_.pending > 0 ||
      std::ranges::any_of(receives(), is_pending)) {
    return false;
  }
  for (Receive& receive : receives()) let_go(receive);
  let_go_of_work();
  receive_count_ = peers_served_ = sends_to_skip_ = 0;
  references_.status = Status::ok;
  opening_ = is_canceled_ = false;
  sends_.status = Status::ok;
  sends_.failed_link = nullptr;
  return true;
}

std::optional<Rank> ChunkRunner::first_awaited() const {
  if (cursor_.done()) return std::nullopt;
  if (cursor_.step().action == Action::send) {
    return job_->plan->peers_of(cursor_.step())[peers_served_];
  }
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
    if (receive.completion.pending > 0 || (is_waiting && receive.state == Receive::State::eager)) {
      ranks.push_back(receive.from);
    }
  }
  job_->channel->find_recipients(sends_, ranks);
  if (cursor_.done() || is_canceled_) job_->channel->find_recipients(references_, ranks);
}

void ChunkRunner::detach_borrowed() {
  for (Receive& receive : receives()) receive.message.detach();
}

}  // namespace sharp
