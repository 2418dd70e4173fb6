#include "engine/exec/executor.hpp"

#include <algorithm>

namespace sharp {

void Executor::begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request,
                     const Plan& plan, std::size_t transfer_size, std::size_t streaming_threshold,
                     std::uint32_t sends_made) {
  const DataTypeInfo& type = info(request.type);
  const Rank sections = plan.layout.sectioned ? plan.layout.blocks : 1;
  const std::size_t longest = sections * request.bytes();
  const auto input = reinterpret_cast<std::uintptr_t>(request.input);
  const auto output = reinterpret_cast<std::uintptr_t>(request.output);
  // Buffers that only lie close pass for one, which costs a copy at worst.
  const bool is_in_place = std::min(input - output, output - input) < longest;
  job_ = {&channel,
          &scratch,
          &plan,
          request.kernel,
          request.input,
          request.output,
          type.size,
          request.bytes(),
          type.floating,
          is_in_place,
          !is_in_place && longest >= streaming_threshold};
  count_ = request.count;
  chunk_ = request.bytes() <= transfer_size && !plan.layout.sectioned
               ? count_
               : plan.layout.chunk_elements(transfer_size, type.size);
  begin_chunk(0, 0);
  streams_[0].skip_sends(sends_made);
}

void Executor::begin_chunk(FlowIndex stream, std::size_t first) {
  busy_ |= 1U << stream;
  first_[stream] = first;
  streams_[stream].begin(job_, stream, first, std::min(chunk_, count_ - first));
}

bool Executor::run() {
  if (chunk_ < count_) return run_pipeline();
  if (!streams_[0].run()) return false;
  busy_ = 0;
  return true;
}

bool Executor::run_pipeline() {
  for (FlowIndex stream = 0; busy_ >> stream != 0; ++stream) {
    if (!is_busy(stream) || !streams_[stream].run()) continue;
    busy_ &= ~(1U << stream);

    // A finished chunk makes way for the next on its stream, and the first for one on each.
    const std::size_t finished = first_[stream];
    for (FlowIndex ahead = finished == 0 ? 1 : kFlows; ahead <= kFlows; ++ahead) {
      const std::size_t first = finished + ahead * chunk_;
      if (first >= count_) break;
      begin_chunk((stream + ahead) % kFlows, first);
    }
  }
  return busy_ == 0;
}

void Executor::cancel() {
  for (FlowIndex stream = 0; stream < kFlows; ++stream) {
    if (is_busy(stream)) streams_[stream].cancel();
  }
}

bool Executor::drain() {
  for (FlowIndex stream = 0; stream < kFlows; ++stream) {
    if (is_busy(stream) && streams_[stream].drain()) busy_ &= ~(1U << stream);
  }
  return busy_ == 0;
}

std::optional<Rank> Executor::first_awaited() const {
  for (FlowIndex stream = 0; stream < kFlows; ++stream) {
    if (!is_busy(stream)) continue;
    if (const std::optional<Rank> rank = streams_[stream].first_awaited()) return rank;
  }
  return std::nullopt;
}

std::vector<Rank> Executor::awaited() const {
  std::vector<Rank> ranks;
  for (FlowIndex stream = 0; stream < kFlows; ++stream) {
    if (is_busy(stream)) streams_[stream].find_awaited(ranks);
  }
  return ranks;
}

void Executor::detach_borrowed() {
  for (ChunkRunner& stream : streams_) stream.detach_borrowed();
}

}  // namespace sharp
