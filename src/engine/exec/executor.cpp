#include "engine/exec/executor.hpp"

#include <algorithm>
#include <cstring>

namespace sharp {

void Executor::begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request) {
  request_ = &request;
  if (request.call->is_short_and_plain) return fast_path_.begin(channel, scratch, request);
  begin_general(channel, scratch);
}

[[gnu::noinline]] void Executor::begin_general(Channel& channel, Pool<ScratchBuffer>& scratch) {
  if (is_short()) return fast_path_.begin_general(channel, scratch, *request_);
  channel_ = &channel;
  scratch_ = &scratch;
  begin_chunk(0, 0);
}

[[gnu::noinline]] void Executor::begin_chunk(FlowIndex flow, std::size_t first) {
  const PreparedCollective& call = *request_->call;
  busy_ |= 1U << flow;
  first_[flow] = first;
  runners_[flow].begin(*channel_, *scratch_, *request_, flow, first,
                       std::min(first == 0 ? call.first_chunk : call.chunk, call.length - first));
}

bool Executor::run(Waiter* waiter) {
  return request_->call->is_short_and_plain ? fast_path_.run(waiter) : run_general(waiter);
}

[[gnu::noinline]] bool Executor::run_general(Waiter* waiter) {
  if (!(is_short() ? fast_path_.run_general(waiter) : run_pipeline())) return false;
  if (const Parts* parts = request_->call->parts; parts != nullptr && parts->moves_result) {
    std::memmove(request_->output, request_->output + parts->output[0].offset,
                 parts->output[0].size);
  }
  return true;
}

[[gnu::noinline]] bool Executor::run_pipeline() {
  const PreparedCollective& call = *request_->call;
  if (call.offload != nullptr) call.offload->poll();
  for (FlowIndex flow = 0; busy_ >> flow != 0; ++flow) {
    if (!is_busy(flow) || !runners_[flow].run()) continue;
    busy_ &= ~(1U << flow);

    // A finished chunk makes way for the next on its flow. The first makes way for one on each.
    const std::size_t finished = first_[flow];
    for (FlowIndex ahead = finished == 0 ? 1 : kFlows; ahead <= kFlows; ++ahead) {
      const std::size_t first =
          (finished == 0 ? call.first_chunk : finished + call.chunk) + (ahead - 1) * call.chunk;
      if (first >= call.length) break;
      begin_chunk((flow + ahead) % kFlows, first);
    }
  }
  return busy_ == 0;
}

void Executor::cancel() {
  if (is_short()) fast_path_.cancel();
  for (FlowIndex flow = 0; flow < kFlows; ++flow) {
    if (is_busy(flow)) runners_[flow].cancel();
  }
}

bool Executor::drain() {
  if (is_short()) return fast_path_.drain();
  for (FlowIndex flow = 0; flow < kFlows; ++flow) {
    if (is_busy(flow) && runners_[flow].drain()) busy_ &= ~(1U << flow);
  }
  return busy_ == 0;
}

std::optional<Rank> Executor::first_awaited() const {
  if (is_short()) return fast_path_.first_awaited();
  for (FlowIndex flow = 0; flow < kFlows; ++flow) {
    if (!is_busy(flow)) continue;
    if (const std::optional<Rank> rank = runners_[flow].first_awaited()) return rank;
  }
  return std::nullopt;
}

std::vector<Rank> Executor::awaited() const {
  std::vector<Rank> ranks;
  if (is_short()) fast_path_.find_awaited(ranks);
  for (FlowIndex flow = 0; flow < kFlows; ++flow) {
    if (is_busy(flow)) runners_[flow].find_awaited(ranks);
  }
  return ranks;
}

void Executor::detach_borrowed() {
  fast_path_.detach_borrowed();
  for (ChunkRunner& runner : runners_) runner.detach_borrowed();
}

}  // namespace sharp
