#include "engine/stream.hpp"

#include <algorithm>
#include <utility>

#include "reduce/float_environment.hpp"

namespace sharp {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void throw_send_failure(Status status) {
  throw Error(status, "a send failed: {}", describe(status));
}

}  // namespace

void Stream::begin(const Job& job, StreamIndex index, std::size_t first, std::size_t count) {
  job_ = &job;
  cursor_ = Cursor(*job.plan);
  index_ = index;
  chunk_ = {first * job.element_size, count, count * job.element_size};
  const std::uint32_t blocks = job.plan->layout.blocks;
  undivided_ = blocks == 1;
  if (undivided_) return;
  per_block_ = count / blocks;
  longer_blocks_ = count % blocks;
}

// Inlining the channel into this one loop shortens the path of small messages. What only long
// messages and failures need is marked to stay out of it.
[[gnu::flatten]] bool Stream::run() {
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
      case Action::loop: break;  // The cursor takes these itself.
    }
  }
  return true;
}

// What a step waits for may never come if an earlier transfer of the round has failed.
[[gnu::noinline]] bool Stream::blocked() {
  if (sends_.status != Status::ok) throw_send_failure(sends_.status);
  for (Receive& receive : receives()) {
    if (receive.completion.status != Status::ok) {
      job_->channel->has_landed(receive.from, receive.size, receive.completion,
                                receive.record);  // Throws.
    }
  }
  return false;
}

Stream::Extent Stream::extent() const {
  if (undivided_) return chunk_;
  const auto start_of = [&](std::size_t block) {
    return block * per_block_ + std::min(block, longer_blocks_);
  };
  const Blocks blocks = cursor_.blocks();
  const std::size_t start = start_of(blocks.first);
  const std::size_t count = start_of(blocks.first + blocks.count) - start;
  return {chunk_.offset + start * job_->element_size, count, count * job_->element_size};
}

bool Stream::open(const Step& step) {
  if (opening_) return open_bulk(receives().back());

  const Extent where = extent();
  const bool is_eager = job_->channel->is_eager(step.index, where.size);
  Receive& receive = receives_[receive_count_];
  if (is_eager && !job_->channel->expect(step.index, index_, where.size, sends_, receive.record)) {
    return false;
  }

  ++receive_count_;
  receive.borrowed = step.action == Action::borrow;
  receive.from = step.index;
  receive.size = where.size;
  receive.target = receive.borrowed ? nullptr : job_->output + where.offset;
  receive.scratch = nullptr;
  receive.completion = {};
  receive.message.lender = nullptr;
  receive.state = Receive::State::eager;
  return is_eager || open_bulk(receive);
}

[[gnu::noinline]] bool Stream::open_bulk(Receive& receive) {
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
                        receive.ticket, receive.record)) {
      return false;
    }
    receive.state = Receive::State::to_announce;
  }
  if (!channel.announce(receive.from, index_, receive.size, receive.ticket, receive.completion)) {
    return false;
  }
  receive.state = Receive::State::exposed;
  opening_ = false;
  return true;
}

bool Stream::send(const Step& step) {
  Channel& channel = *job_->channel;
  const Extent where = extent();
  const Bytes data(base(step.buffer) + where.offset, where.size);
  const std::span<const Rank> peers = job_->plan->peers_of(step);

  for (const std::uint32_t resumed_at = peers_served_; peers_served_ < peers.size();
       ++peers_served_) {
    const Rank to = peers[peers_served_];
    if (channel.is_eager(to, data.size())) {
      const bool repeats = peers_served_ > resumed_at &&
                           channel.same_lane(to, peers[peers_served_ - 1], data.size());
      if (!channel.send(to, index_, data, repeats ? Payload::same_as_last : Payload::fresh,
                        sends_)) {
        return false;
      }
    } else if (!put(to, data)) {
      return false;
    }
  }
  peers_served_ = 0;
  return true;
}

[[gnu::noinline]] bool Stream::put(Rank to, Bytes data) {
  if (!ticket_) {
    Ticket ticket;
    if (!job_->channel->take_ticket(to, index_, data.size(), ticket)) return false;
    ticket_ = ticket;
  }
  if (!job_->channel->put(to, *ticket_, data, sends_)) return false;
  ticket_.reset();
  return true;
}

bool Stream::wait() {
  bool finished = true;
  bool any_borrowed = false;
  for (Receive& receive : receives()) {
    finished &= has_arrived(receive);
    any_borrowed |= receive.borrowed;
  }
  if (sends_.status != Status::ok) [[unlikely]] {
    throw_send_failure(sends_.status);
  }
  if (sends_.pending > 0) return false;
  sends_.end_records(Status::ok);
  if (!finished) return false;
  job_->channel->tracer().lapse();  // A copy or a reduction comes between this and the next step.
  if (!any_borrowed) receive_count_ = 0;
  return true;
}

bool Stream::has_arrived(Receive& receive) {
  Channel& channel = *job_->channel;
  if (receive.state == Receive::State::eager) {
    if (!channel.receive(receive.from, index_, receive.size, receive.message, receive.record))
      return false;
    if (!receive.borrowed) {
      copy_bytes(receive.target, receive.message.payload());
      receive.message.release();
    }
  } else if (receive.state == Receive::State::exposed) {
    if (!channel.has_landed(receive.from, receive.size, receive.completion, receive.record))
      return false;
  }
  receive.state = Receive::State::arrived;
  return true;
}

void Stream::reduce(const Step& step) {
  const Extent where = extent();
  if (where.count > 0) {
    std::array<const std::byte*, kMaxFanIn + 1> operands;
    operands[step.position] = base(step.buffer) + where.offset;
    std::size_t count = 0;
    for (const Receive& receive : receives()) {
      if (!receive.borrowed) continue;
      operands[count + (count >= step.position ? 1 : 0)] =
          receive.scratch != nullptr ? receive.target : receive.message.payload().data();
      ++count;
    }
    const DefaultFloatEnvironment environment(job_->floating);
    job_->kernel(job_->output + where.offset, {operands.data(), count + 1}, where.count);
  }
  for (Receive& receive : receives()) let_go(receive);
  receive_count_ = 0;
}

void Stream::let_go(Receive& receive) const {
  receive.message.release();
  if (receive.scratch != nullptr) job_->scratch->give_back(*receive.scratch);
}

void Stream::cancel() {
  Channel& channel = *job_->channel;
  if (ticket_) {
    channel.decline(job_->plan->peers_of(cursor_.step())[peers_served_], extent().size, *ticket_);
  }
  ticket_.reset();
  sends_.end_records(sends_.status == Status::ok && sends_.pending > 0 ? Status::canceled
                                                                       : sends_.status);
  channel.cancel(sends_);
  for (Receive& receive : receives()) {
    receive.message.release();
    receive.record.end(Status::canceled);
    channel.cancel(receive.completion);
  }
}

bool Stream::drain() {
  const auto is_pending = [](const Receive& receive) { return receive.completion.pending > 0; };
  if (sends_.pending > 0 || std::ranges::any_of(receives(), is_pending)) return false;
  for (Receive& receive : receives()) let_go(receive);
  receive_count_ = peers_served_ = 0;
  opening_ = false;
  sends_.status = Status::ok;
  return true;
}

std::optional<Rank> Stream::awaited() const {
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

void Stream::detach_borrowed() {
  for (Receive& receive : receives()) receive.message.detach();
}

}  // namespace sharp
