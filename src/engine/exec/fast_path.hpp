#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/backoff.hpp"
#include "engine/proto/channel.hpp"
#include "plan/one_round.hpp"
#include "reduce/float_environment.hpp"

namespace sharp {

// Runs a short collective of one round on shared memory from start to end, in a fraction of the
// executor's instructions. It sends what the executor would, so members need not agree on using it.
//
// It takes no message until all are there. If anything is amiss, or slow, it stops, and the
// executor goes on from the sends that have been made.
class Sprint {
 public:
  // Beyond this the executor's time is lost in that of the copies.
  static constexpr std::size_t kLongest = 8 * KiB;

  Sprint(Channel& channel, const OneRound& round, const Request& request)
      : channel_(&channel), round_(&round), request_(&request), size_(request.bytes()) {}

  std::uint32_t sends_made() const { return sends_made_; }

  // Each returns false if the executor has to take over. A message is waited for so many polls.
  bool send(std::uint32_t polls) {
    for (const OneRound::Transfer& send : round_->sends) {
      const SendHint first = send.is_sole ? SendHint::single_reader : SendHint::fresh;
      if (!channel_->send_at_once(send.peer, {input(send.section), size_},
                                  send.repeats ? SendHint::same_as_last : first, polls)) {
        return false;
      }
      ++sends_made_;
    }
    return true;
  }

  bool finish(Patience patience, Platform& platform) {
    for (std::uint32_t yields = 0; !try_to_finish(patience.polls); ++yields) {
      if (patience.crowd == nullptr || yields == kMostYields) return false;
      if (patience.crowd->should_yield()) platform.yield();
    }
    if (round_->sends.empty() || round_->receives.empty()) prepare_for_more();
    return true;
  }

 private:
  static constexpr std::uint32_t kMostYields = 16;

  // Calls that wait for no answer follow each other faster than cache lines move.
  void prepare_for_more() const {
    for (const OneRound::Transfer& send : round_->sends) {
      channel_->prepare_to_send(send.peer, size_);
    }
    for (const OneRound::Transfer& receive : round_->receives) {
      channel_->prepare_to_receive(receive.peer, size_);
    }
  }

  bool try_to_finish(std::uint32_t polls) {
    // What can be done before the messages come takes no time.
    if (const auto& copy = round_->copy; copy && input(copy->from) != output(copy->to)) {
      copy_short(output(copy->to), {input(copy->from), size_});
    }
    const bool reduces = round_->reduction && size_ > 0;
    const DefaultFloatEnvironment environment(reduces && info(request_->type).floating);

    std::array<const std::byte*, kMaxFanIn + 1> operands;
    const std::size_t own = reduces ? round_->position : kMaxFanIn;
    std::size_t count = 0;
    for (const OneRound::Transfer& receive : round_->receives) {
      const std::byte* payload = channel_->peek(receive.peer, size_, polls);
      if (payload == nullptr) return false;
      operands[count + (count >= own ? 1 : 0)] = payload;
      ++count;
    }

    if (reduces) {
      operands[own] = input(round_->reduction->from);
      request_->kernel(output(round_->reduction->to), {operands.data(), count + 1}, request_->count,
                       nullptr);
    }
    for (std::size_t i = 0; const OneRound::Transfer& receive : round_->receives) {
      if (!reduces) copy_short(output(receive.section), {operands[i++], size_});
      channel_->consume(receive.peer, size_);
    }
    return true;
  }

  const std::byte* input(std::uint32_t section) const { return request_->input + section * size_; }
  std::byte* output(std::uint32_t section) const { return request_->output + section * size_; }

  Channel* channel_;
  const OneRound* round_;
  const Request* request_;
  std::size_t size_;
  std::uint32_t sends_made_ = 0;
};

}  // namespace sharp
