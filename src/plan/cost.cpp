#include "plan/cost.hpp"

#include <algorithm>
#include <optional>

#include "plan/last_uses.hpp"

namespace sharp {
namespace {

constexpr std::uint64_t kPicosecondsPerNanosecond = 1000;
constexpr std::uint64_t kCopyPs = 10000;
constexpr std::uint64_t kCopiedBytePs = 15;
// From main memory: what is written and then read again cannot be streamed past the caches.
constexpr std::uint64_t kFetchedBytePs = 100;

// A message that is too long to send at once waits for its receiver's clear-to-send.
std::uint64_t trips(const TransferCosts& lane, std::uint64_t bytes) {
  return bytes > lane.eager_limit ? 2 : 1;
}

// From one rank's send to the end of the next rank's reduction.
std::uint64_t hop_time(const TransferCosts& lane, std::uint64_t bytes) {
  return trips(lane, bytes) * (lane.latency_ns + 2 * lane.message_ns) * kPicosecondsPerNanosecond +
         bytes * (lane.byte_ps + 2 * kOperandBytePs);
}

}  // namespace

CostModel::CostModel(Plan plan, const Shape& shape, NetworkUse use, Rank rank)
    : layout_(plan.layout), shape_(&shape), use_(use) {
  std::optional<std::pair<bool, std::uint32_t>> slowest;  // Of this round.
  const auto messages_with = [&](Rank peer, std::uint32_t blocks) -> Messages& {
    const std::pair kind(shape.host_of(peer) != shape.host_of(rank), blocks);
    slowest = std::max(slowest.value_or(kind), kind);
    return messages_[kind];
  };

  mark_last_uses(plan);
  std::uint64_t operands = 1;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    const Step& step = cursor.step();
    const std::uint32_t blocks = step.blocks.count;
    switch (step.action) {
      case Action::include: ++operands; break;
      case Action::borrow: ++operands; [[fallthrough]];
      case Action::receive: ++messages_with(step.index, blocks).received; break;
      case Action::send:
        for (bool again = false; const Rank peer : plan.peers_of(step)) {
          Messages& messages = messages_with(peer, blocks);
          ++messages.sent;
          if (!std::exchange(again, true) || !shape.costs(rank, peer).shares_writes) {
            ++messages.written;
          }
        }
        break;
      case Action::wait:
        if (slowest) ++messages_[*slowest].rounds;
        slowest.reset();
        break;
      case Action::reduce:
        operand_blocks_ += std::exchange(operands, 1) * blocks;
        if (step.target == Buffer::output && !step.is_last_use) reread_blocks_ += blocks;
        break;
      case Action::copy:
        copied_blocks_ += blocks;
        ++copies_;
        break;
      case Action::loop: break;
    }
  }
}

// A chunk takes its processor, its host's port, and the time that its messages travel. Chunks in
// flight together overlap these, so a long vector goes at the pace of the slowest.
std::uint64_t CostModel::time(std::size_t bytes) const {
  const std::uint64_t limit = layout_.chunk_elements(shape_->transfer_size(), 1);
  const std::uint64_t chunks = std::max<std::uint64_t>(1, (bytes + limit - 1) / limit);
  const auto bytes_in = [&](std::uint64_t blocks) {
    return bytes / chunks * blocks / (layout_.sectioned ? 1 : layout_.blocks);
  };

  std::uint64_t processor = bytes_in(operand_blocks_) * kOperandBytePs + copies_ * kCopyPs +
                            bytes_in(copied_blocks_) * kCopiedBytePs;
  if (shape_->all_stream() && bytes >= kShortestUncached) {
    processor += bytes_in(reread_blocks_) * kFetchedBytePs;
  }
  std::uint64_t port_out = 0;
  std::uint64_t port_in = 0;
  std::uint64_t travel = 0;
  for (const auto& [kind, messages] : messages_) {
    const auto& [is_remote, blocks] = kind;
    const TransferCosts& lane = is_remote ? shape_->remote_costs() : shape_->local_costs();
    const std::uint64_t size = bytes_in(blocks);
    const std::uint64_t fixed = trips(lane, size) * lane.message_ns * kPicosecondsPerNanosecond;
    const std::uint64_t latency = trips(lane, size) * lane.latency_ns * kPicosecondsPerNanosecond;
    processor += (messages.sent + messages.received) * fixed;
    travel += messages.rounds * latency;
    if (is_remote) {
      port_out += use_.senders * messages.written * size * lane.byte_ps;
      port_in += use_.senders * messages.received * size * lane.byte_ps;
      travel += use_.relays * (latency + 2 * fixed + size * lane.byte_ps);
    } else {
      processor += (messages.written + messages.received) * size * lane.byte_ps;
    }
  }

  travel += use_.local_hops * hop_time(shape_->local_costs(), bytes_in(1)) +
            use_.remote_hops * hop_time(shape_->remote_costs(), bytes_in(1));
  const std::uint64_t relays = std::uint64_t{use_.relays} + use_.local_hops + use_.remote_hops;

  const std::uint64_t port = std::max(port_out, port_in);
  const std::uint64_t alone = processor + port + travel;
  // Each link of a chain has chunks of its own in flight.
  const std::uint64_t in_flight = std::uint64_t{kChunksInFlight} * (1 + relays);
  const std::uint64_t pace = std::max({processor, port, alone / in_flight});
  // The first chunk goes alone, but only a rank that waits for the others notices.
  const std::uint64_t serial = relays > 0 ? 1 : std::min<std::uint64_t>(chunks, 2);
  return serial * alone + (chunks - serial) * pace;
}

}  // namespace sharp
