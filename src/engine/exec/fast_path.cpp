#include "engine/exec/fast_path.hpp"

#include <utility>

#include "base/copy.hpp"
#include "reduce/float_environment.hpp"

namespace sharp {

void FastPath::bind(Channel& channel, const Request& request) {
  channel_ = &channel;
  call_ = request.call;
  buffers_[code(Buffer::input)] = const_cast<std::byte*>(request.input);  // NOLINT(*-const-cast)
  buffers_[code(Buffer::output)] = request.output;
  block_size_ = request.call->section_size;
}

void FastPath::begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request) {
  const PlanCache::Entry& chosen = *request.call->chosen;
  bind(channel, request);
  round_ = std::to_address(chosen.short_plan->rounds.begin());
  end_ = std::to_address(chosen.short_plan->rounds.end());
  if (chosen.plan.work_blocks > 0) [[unlikely]] {
    scratch_ = &scratch;
    work_ = &scratch.take();
    buffers_[code(Buffer::work)] =
        work_->reserve(chosen.plan.work_blocks * block_size_, channel.log.lanes().stable_memory())
            .data();
  }
}

[[gnu::flatten]] void FastPath::begin_general(Channel& channel, Pool<ScratchBuffer>& scratch,
                                              const Request& request) {
  const PlanCache::Entry& chosen = *request.call->chosen;
  channel_ = &channel;
  call_ = request.call;
  scratch_ = &scratch;
  round_ = std::to_address(chosen.short_plan->rounds.begin());
  end_ = std::to_address(chosen.short_plan->rounds.end());
  chunk_.begin(request, 0, request.call->length);
  if (chosen.plan.work_blocks == 0) return;
  work_ = &scratch.take();
  chunk_.set_work(work_->reserve(chunk_.work_size(), channel.log.lanes().stable_memory()).data());
}

// The eager protocol is inlined into these three.
[[gnu::flatten]] bool FastPath::run_straight(Channel& channel, const Request& request,
                                             Waiter* waiter) {
  constexpr Form kPlain = Form::plain;
  bind(channel, request);
  const ShortPlan& plan = *call_->chosen->short_plan;
  const std::size_t size = block_size_;
  const std::uint8_t credits = channel.routes.local_credits_for(size);
  const Round* round = plan.rounds.data();
  do {
    const Transfer* receive = round->receives.empty() ? nullptr : round->receives.data();
    if (receive != nullptr && channel.owes_credits(receive->peer, 0)) [[unlikely]] {
      return resume(*round, Stop::at_start, waiter);
    }
    if (!round->sends.empty() && !send_straight(channel, round->sends.front(), size, credits))
        [[unlikely]] {
      return resume(*round, Stop::at_send, waiter);
    }
    if (!round->copies.empty()) copy<kPlain>(*round);
    if (receive != nullptr && !receive_straight(channel, *round, size, credits)) {
      return resume(*round, Stop::at_receive, waiter);
    }
    if (sends_.pending > 0 || sends_.status != Status::ok) [[unlikely]] {
      return resume(*round, Stop::at_end, waiter);
    }
    if (size > 0 && round->reduction) reduce_pair(*round);
  } while (++round != std::to_address(plan.rounds.end()));
  if (plan.is_one_way) prefetch_next_call<kPlain>();
  return true;
}

bool FastPath::send_straight(Channel& channel, const Transfer& send, std::size_t size,
                             std::uint8_t credits) {
  const FlowRef to = channel.routes.find_local(send.peer);
  return to.flow->can_send() && channel.send_untraced(to, {address<Form::plain>(send.range), size},
                                                      SendHint::single_reader, credits, sends_);
}

// An operand stays in the first of the receives.
bool FastPath::receive_straight(Channel& channel, const Round& round, std::size_t size,
                                std::uint8_t credits) {
  const Transfer& receive = round.receives.front();
  Message& message = receives_.front().message;
  const FlowRef from = channel.routes.find_local(receive.peer);
  if (!channel.receive_untraced(from, size, credits, message)) return false;
  if (size > 0 && round.reduction) return true;
  if (size > 0) copy_short(address<Form::plain>(receive.range), message.payload());
  if (message.owner != nullptr) message.release();
  return true;
}

void FastPath::reduce_pair(const Round& round) {
  Message& other = receives_.front().message;
  std::array<const std::byte*, 2> operands;
  operands[round.position] = address<Form::plain>(round.reduction->from);
  operands[round.position ^ 1] = other.payload().data();
  apply_kernel(round.reduction->to, operands, call_->count);
  if (other.owner != nullptr) other.release();
}

void FastPath::apply_kernel(Place result, std::span<const std::byte* const> operands,
                            std::size_t count) const {
  const DefaultFloatEnvironment environment(call_->is_floating);
  call_->kernel(address<Form::plain>(result), operands, count, nullptr);
}

[[gnu::noinline]] bool FastPath::resume(const Round& round, Stop stop, Waiter* waiter) {
  round_ = &round;
  end_ = std::to_address(call_->chosen->short_plan->rounds.end());
  receives_.front().is_awaited =
      !round.receives.empty() && (stop == Stop::at_send || stop == Stop::at_receive);
  if (stop == Stop::at_send) receives_posted_ = static_cast<std::uint32_t>(round.receives.size());
  is_posted_ = stop >= Stop::at_receive;
  return run(waiter);
}

[[gnu::noinline, gnu::flatten]] bool FastPath::run(Waiter* waiter) {
  return run_rounds<Form::plain>(waiter);
}

[[gnu::noinline, gnu::flatten]] bool FastPath::run_general(Waiter* waiter) {
  return run_rounds<Form::general>(waiter);
}

template <FastPath::Form Which>
bool FastPath::run_rounds(Waiter* waiter) {
  for (; round_ != end_; ++round_) {
    const Round& round = *round_;
    if ((!is_posted_ && !start<Which>(round, waiter)) || !wait<Which>(round, waiter)) return false;
    is_posted_ = false;
    if (round.reduction) reduce<Which>(round);
  }
  release_work();
  if (call_->chosen->short_plan->is_one_way) prefetch_next_call<Which>();
  return true;
}

template <FastPath::Form Which>
bool FastPath::start(const Round& round, Waiter* waiter) {
  Channel& channel = *channel_;
  for (auto next = round.receives.begin() + receives_posted_; next != round.receives.end();
       ++next) {
    Receive& open = receives_[receives_posted_];
    if (!channel.expect(next->peer, 0, size_of<Which>(next->range), sends_, open.record)) {
      return blocked();
    }
    open.is_awaited = true;
    ++receives_posted_;
  }
  const Link* previous = nullptr;
  for (auto next = round.sends.begin() + sends_posted_; next != round.sends.end();
       ++next, ++sends_posted_) {
    previous = send<Which>(*next, previous);
    if (previous == nullptr && !wait_and_send<Which>(*next, waiter)) return false;
  }
  copy<Which>(round);
  receives_posted_ = sends_posted_ = 0;
  return is_posted_ = true;
}

template <FastPath::Form Which>
void FastPath::copy(const Round& round) {
  for (const auto& [from, to] : round.copies) {
    if constexpr (Which == Form::general) {
      chunk_.copy(from, to, false);
    } else if (address<Which>(from) != address<Which>(to)) {
      copy_short(address<Which>(to), {address<Which>(from), size_of<Which>(from)});
    }
  }
}

// Returns the link that it has taken, or null. `previous` is that of the send just before, or null.
template <FastPath::Form Which>
const Link* FastPath::send(const Transfer& transfer, const Link* previous) {
  const Bytes data(address<Which>(transfer.range), size_of<Which>(transfer.range));
  const FlowRef to = channel_->routes.find(transfer.peer, 0, data.size());
  const SendHint hint =
      hint_for(transfer.has_one_receiver, transfer.same_as_previous ? previous : nullptr, *to.link);
  return channel_->send(to, data, hint, sends_) ? to.link : nullptr;
}

// A credit comes as a message, and so can be waited for. Room on the link does not.
template <FastPath::Form Which>
bool FastPath::wait_and_send(const Transfer& transfer, Waiter* waiter) {
  const Route& route = channel_->routes[transfer.peer];
  do {
    if (waiter == nullptr || route.flows[0].can_send()) return blocked();
    if (!waiter->wait(*route.link)) return false;
  } while (send<Which>(transfer, nullptr) == nullptr);
  return true;
}

template <FastPath::Form Which>
bool FastPath::wait(const Round& round, Waiter* waiter) {
  bool have_all_arrived = true;
  for (Receive* next = receives_.data(); const Transfer& transfer : round.receives) {
    Receive& open = *next++;
    if (!open.is_awaited) continue;
    const std::size_t size = size_of<Which>(transfer.range);
    if (!channel_->receive(channel_->routes.find(transfer.peer, 0, size), size, open.message,
                           open.record)) {
      if (waiter == nullptr) {
        have_all_arrived = false;
        continue;
      }
      if (!wait_and_receive<Which>(transfer, open, *waiter)) return false;
    }
    open.is_awaited = false;
    if (size > 0 && round.reduction) continue;
    if (size > 0) copy_short(address<Which>(transfer.range), open.message.payload());
    open.message.release();
  }
  return channel_->end_round(sends_, have_all_arrived) ||
         (have_all_arrived && wait_for_sends(waiter));
}

// The lanes have their own copies, so only the last round has to wait until the sends have ended.
// Traced rounds all do, since that is when the records of their sends end.
[[gnu::noinline]] bool FastPath::wait_for_sends(Waiter* waiter) {
  if (round_ + 1 != end_ && !channel_->log.is_on()) return true;
  Link* link = channel_->routes.device_link();
  while (waiter != nullptr && link != nullptr && waiter->wait(*link)) {
    if (channel_->end_round(sends_, true)) return true;
  }
  return false;
}

template <FastPath::Form Which>
bool FastPath::wait_and_receive(const Transfer& transfer, Receive& open, Waiter& waiter) {
  const std::size_t size = size_of<Which>(transfer.range);
  const FlowRef from = channel_->routes.find(transfer.peer, 0, size);
  while (waiter.wait(*from.link)) {
    if (channel_->receive(from, size, open.message, open.record)) return true;
  }
  return false;
}

// A barrier or an empty part has nothing to reduce, and wait() has released its messages.
template <FastPath::Form Which>
void FastPath::reduce(const Round& round) {
  const auto& [own, result] = *round.reduction;
  if ((Which == Form::general ? chunk_.size_of(own) : block_size_) == 0) return;
  const std::span borrowed(receives_.data(), round.receives.size());
  std::array<const std::byte*, kWidestTeam> operands;
  operands[round.position] = address<Which>(own);
  for (std::size_t i = 0; i < borrowed.size(); ++i) {
    operands[i + (i >= round.position ? 1 : 0)] = borrowed[i].message.payload().data();
  }
  if constexpr (Which == Form::general) {
    if (round.included) operands[1 - round.position] = chunk_.address(*round.included);
    call_->reduce(chunk_.address(result),
                  {operands.data(), round.included ? 2 : borrowed.size() + 1}, chunk_.size_of(own),
                  *scratch_, channel_->log.lanes().stable_memory());
  } else {
    apply_kernel(result, {operands.data(), borrowed.size() + 1}, own.blocks.count * call_->count);
  }
  for (Receive& receive : borrowed) receive.message.release();
}

// What a send waits for may never come if an earlier one has failed.
[[gnu::noinline]] bool FastPath::blocked() const {
  if (sends_.status != Status::ok) channel_->throw_failure(sends_);
  return false;
}

// A one-way collective returns before its cache lines have moved, so prefetch the next call's.
template <FastPath::Form Which>
void FastPath::prefetch_next_call() const {
  for (const Round& round : call_->chosen->short_plan->rounds) {
    for (const Transfer& send : round.sends) {
      channel_->routes[send.peer].link->prefetch(Direction::send, size_of<Which>(send.range));
    }
    for (const Transfer& receive : round.receives) {
      channel_->routes[receive.peer].link->prefetch(Direction::receive,
                                                    size_of<Which>(receive.range));
    }
  }
}

void FastPath::release_work() {
  if (work_ != nullptr) [[unlikely]] {
    scratch_->give_back(*std::exchange(work_, nullptr));
  }
}

void FastPath::cancel() {
  channel_->cancel(sends_);
  for (Receive& receive : receives_) {
    receive.message.release();
    receive.record.end(Status::canceled);
    receive.is_awaited = false;
  }
  release_work();
  round_ = end_;
  receives_posted_ = sends_posted_ = 0;
  is_posted_ = false;
}

std::optional<Rank> FastPath::first_awaited() const {
  if (round_ == end_) return std::nullopt;
  if (!is_posted_ && receives_posted_ < round_->receives.size()) {
    return round_->receives[receives_posted_].peer;
  }
  if (!is_posted_ && sends_posted_ < round_->sends.size()) return round_->sends[sends_posted_].peer;
  for (std::size_t i = 0; i < round_->receives.size(); ++i) {
    if (receives_[i].is_awaited) return round_->receives[i].peer;
  }
  return std::nullopt;
}

void FastPath::find_awaited(std::vector<Rank>& ranks) const {
  if (const std::optional<Rank> first = first_awaited()) ranks.push_back(*first);
  for (std::size_t i = 0; is_posted_ && i < round_->receives.size(); ++i) {
    if (receives_[i].is_awaited) ranks.push_back(round_->receives[i].peer);
  }
  channel_->find_recipients(sends_, ranks);
}

void FastPath::detach_borrowed() {
  for (Receive& receive : receives_) receive.message.detach();
}

}  // namespace sharp
