#include "plan/cost.hpp"

#include <algorithm>
#include <utility>

namespace sharp {
namespace {

constexpr std::uint64_t kPicosecondsPerNanosecond = 1000;

struct Cost {
  std::uint64_t work = 0;     // Adds up over chunks.
  std::uint64_t latency = 0;  // Hidden by the pipeline for all but the first and last chunk.
};

class ChunkCost {
 public:
  ChunkCost(const Plan& plan, const Shape& shape, Rank senders, std::size_t bytes)
      : plan_(&plan), shape_(&shape), senders_(senders), bytes_(bytes) {}

  Cost total() {
    const std::span steps(plan_->steps);
    Cost cost = of(steps);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].action != Action::loop) continue;
      const Loop& loop = plan_->loops[steps[i].index];
      const Cost pass = of(steps.subspan(i - loop.length, loop.length));
      cost.work += pass.work * (loop.times - 1);
      cost.latency += pass.latency * (loop.times - 1);
    }
    return cost;
  }

 private:
  Cost of(std::span<const Step> steps) {
    Cost cost;
    std::uint64_t operands = 1;
    for (const Step& step : steps) {
      const std::uint64_t bytes = bytes_ * step.blocks.count / plan_->layout.blocks;
      switch (step.action) {
        case Action::borrow: ++operands; [[fallthrough]];
        case Action::receive: cost.work += message(step.index, bytes, false); break;
        case Action::send:
          for (bool again = false; const Rank peer : plan_->peers_of(step)) {
            cost.work += message(peer, bytes, again);
            again = true;
          }
          break;
        case Action::wait: cost.latency += std::exchange(round_latency_, 0); break;
        case Action::reduce:
          cost.work += std::exchange(operands, 1) * bytes * kOperandBytePs;
          break;
        case Action::copy:
        case Action::loop: break;
      }
    }
    return cost;
  }

  std::uint64_t message(Rank peer, std::uint64_t bytes, bool same_data_again) {
    const LaneCosts& lane = shape_->lane(0, peer);
    const std::uint64_t messages = bytes > lane.eager_limit ? 2 : 1;
    round_latency_ =
        std::max(round_latency_, messages * lane.latency_ns * kPicosecondsPerNanosecond);
    const std::uint64_t moved = same_data_again && lane.shares_writes ? 0 : bytes;
    const std::uint64_t sharing = shape_->host_of(peer) == shape_->host_of(0) ? 1 : senders_;
    return sharing *
           (messages * lane.message_ns * kPicosecondsPerNanosecond + moved * lane.byte_ps);
  }

  const Plan* plan_;
  const Shape* shape_;
  Rank senders_;
  std::uint64_t bytes_;
  std::uint64_t round_latency_ = 0;
};

}  // namespace

std::uint64_t estimate_time(const Plan& plan, const Shape& shape, Rank senders, std::size_t bytes) {
  const std::size_t limit = plan.layout.chunk_elements(shape.transfer_size(), 1);
  const std::size_t chunks = std::max<std::size_t>(1, (bytes + limit - 1) / limit);
  const Cost chunk = ChunkCost(plan, shape, senders, bytes / chunks).total();
  return chunks * chunk.work + std::min<std::size_t>(chunks, 2) * chunk.latency;
}

}  // namespace sharp
