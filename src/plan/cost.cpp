#include "plan/cost.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "plan/last_uses.hpp"
#include "plan/striped_cut.hpp"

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
std::uint64_t hop_time(const TransferCosts& costs, std::uint64_t bytes, std::uint64_t operand_ps) {
  const TransferCosts lane = costs.for_message(bytes);
  return trips(lane, bytes) * (lane.latency_ns + 2 * lane.message_ns) * kPicosecondsPerNanosecond +
         bytes * (lane.byte_ps + 2 * operand_ps);
}

std::array<Rank, kLevels.size()> count_sharers(const Shape& shape, NetworkUse use, Rank rank) {
  std::array<Rank, kLevels.size()> sharers{};
  if (!shape.has_domains()) return sharers;
  for (const LevelType& type : kLevels) {
    sharers[index(type.level)] = std::min(use.senders, shape.domain_size(type.level, rank));
  }
  return sharers;
}

}  // namespace

CostModel::CostModel(Plan plan, const Shape& shape, NetworkUse use, KernelSpeed kernel, Rank rank)
    : layout_(plan.layout),
      shape_(&shape),
      use_(use),
      operand_ps_(operand_byte_ps(shape.hosts(), kernel)),
      sharers_(count_sharers(shape, use, rank)) {
  std::optional<std::pair<Level, std::uint32_t>> slowest;  // Of this round.
  std::vector<bool> is_peer(shape.size());
  const auto messages_with = [&](Rank peer, std::uint32_t blocks) -> Messages& {
    const std::pair kind(shape.crossing(rank, peer), blocks);
    if (kind.first == Level::host && !is_peer[peer]) ++remote_peers_;
    is_peer[peer] = true;
    slowest = std::max(slowest.value_or(kind), kind);
    return messages_[kind];
  };

  std::optional<HostIndex> last_source;
  const auto note_source = [&](HostIndex host) {
    if (host == shape.host_of(rank)) return;
    has_incast_ |= std::exchange(last_source, host).value_or(host) != host;
  };

  mark_last_uses(plan);
  std::uint64_t operands = 1;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    const Step& step = cursor.step();
    const std::uint32_t blocks = step.blocks.count;
    switch (step.action) {
      case Action::include: ++operands; break;
      case Action::borrow: ++operands; [[fallthrough]];
      case Action::receive:
        ++messages_with(step.index, blocks).received;
        note_source(shape.host_of(step.index));
        break;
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
      case Action::offload:
        offloaded_blocks_ = blocks;
        offloaded_runs_ = plan.aggregation->runs(blocks);
        offloaded_operand_blocks_ = operand_blocks_;
        break;
      case Action::collect:
        offloaded_operand_blocks_ = operand_blocks_ - offloaded_operand_blocks_;
        break;
      case Action::loop: break;
    }
  }
}

std::uint64_t CostModel::port_byte_ps(const TransferCosts& lane) const {
  return std::max(lane.byte_ps, use_.senders * lane.port_ps());
}

// Each reader pulls a copy of its own across, and each message also moves the line of its flag
// there and back.
void CostModel::add_crossings(Load& load, Level level, std::uint64_t size,
                              const Messages& messages) const {
  const LevelType& outermost = kLevels[index(level)];
  load.processor += messages.received *
                    (outermost.message_ns * kPicosecondsPerNanosecond + size * outermost.byte_ps);
  load.travel += messages.rounds * outermost.latency_ns * kPicosecondsPerNanosecond;
  for (std::size_t crossed = 0; crossed <= index(level); ++crossed) {
    const std::uint64_t each =
        (size + 2 * kCacheLine) * kLevels[crossed].port_ps * sharers_[crossed];
    load.domain_out[crossed] += messages.sent * each;
    load.domain_in[crossed] += messages.received * each;
  }
}

void CostModel::add_messages(Load& load, Level level, std::uint64_t size,
                             const Messages& messages) const {
  const bool is_remote = level == Level::host;
  const TransferCosts lane =
      (is_remote ? shape_->remote_costs() : shape_->local_costs()).for_message(size);
  const std::uint64_t fixed = trips(lane, size) * lane.message_ns * kPicosecondsPerNanosecond;
  const std::uint64_t latency = trips(lane, size) * lane.latency_ns * kPicosecondsPerNanosecond;
  load.processor += (messages.sent + messages.received) * fixed;
  load.travel += messages.rounds * latency;
  if (is_remote) {
    load.port_out += messages.written * size * port_byte_ps(lane);
    load.port_in += messages.received * size * port_byte_ps(lane);
    load.travel += use_.relays * (latency + 2 * fixed + size * lane.byte_ps);
  } else {
    load.processor += (messages.written + messages.received) * size * lane.byte_ps;
    if (level != Level::none) add_crossings(load, level, size, messages);
  }
}

// An aggregator has a fragment from all hosts before it sends any result. That overlaps with the
// hosts' own exchange, and the vote follows both.
void CostModel::add_fragments(Load& load, std::uint64_t bytes, bool has_rounds,
                              const AggregatorCapacity& aggregators) const {
  const TransferCosts& uplink = aggregators.costs;
  const std::uint64_t hosts = shape_->hosts();
  const std::uint64_t runs = offloaded_runs_;
  const std::uint64_t piece =
      aggregators.piece_size(bytes, has_rounds, use_.senders * shape_->remote_costs().port_ps());
  const std::uint64_t fragments = runs * ((bytes - 1) / runs / piece + 1);
  const std::uint64_t port = bytes * std::max(uplink.byte_ps, port_byte_ps(shape_->remote_costs()));
  load.port_out += port;
  load.port_in += port;
  load.processor +=
      2 * fragments * uplink.message_ns * kPicosecondsPerNanosecond + bytes * kCopiedBytePs;
  load.aggregator_ports = bytes * (use_.senders * hosts * kByteMegabitPs / aggregators.megabits);
  load.travel = std::max(load.travel, 2 * uplink.latency_ns * kPicosecondsPerNanosecond +
                                          load.aggregator_ports / fragments * aggregators.width);

  Messages votes;
  for (std::uint64_t stride = 1; stride < hosts; stride *= kVoteRadix, ++votes.rounds) {
    votes.received = votes.sent += std::min<std::uint64_t>(kVoteRadix - 1, (hosts - 1) / stride);
  }
  add_messages(load, Level::host, 0, votes);
}

CostModel::Load CostModel::chunk_load(std::uint64_t chunk, std::size_t bytes,
                                      std::uint32_t share) const {
  const auto offloaded = [&](std::uint64_t blocks) {
    return bytes_in(chunk, blocks) * share / kWholeShare;
  };

  Load load;
  load.processor =
      (bytes_in(chunk, operand_blocks_) - offloaded(offloaded_operand_blocks_)) * operand_ps_ +
      copies_ * kCopyPs + bytes_in(chunk, copied_blocks_) * kCopiedBytePs;
  if (shape_->copying.all_stream && bytes >= shortest_uncached(*shape_)) {
    load.processor += bytes_in(chunk, reread_blocks_) * kFetchedBytePs;
  }
  std::uint64_t reconnections = 0;
  for (const auto& [kind, messages] : messages_) {
    const auto& [level, blocks] = kind;
    const bool is_remote = level == Level::host;
    if (is_remote && share == kWholeShare) continue;
    const std::uint64_t size = bytes_in(chunk, blocks) - (is_remote ? offloaded(blocks) : 0);
    add_messages(load, level, size, messages);
    // Each chunk connects again to the peers for which the pool has no room.
    const std::uint64_t pool = shape_->remote_costs().for_message(size).max_connections;
    if (is_remote && pool > 0 && remote_peers_ > pool) reconnections = remote_peers_ - pool;
  }

  load.processor += reconnections * shape_->remote_costs().connect_ns * kPicosecondsPerNanosecond;
  load.travel +=
      use_.local_hops * hop_time(shape_->local_costs(), bytes_in(chunk, 1), operand_ps_) +
      use_.remote_hops * hop_time(shape_->remote_costs(), bytes_in(chunk, 1), operand_ps_);
  if (has_incast_) load.port_in += load.port_in / 100 * shape_->remote_costs().incast_percent;
  return load;
}

// A chunk takes its processor, its host's port, and the time that its messages travel. Chunks in
// flight together overlap these, so a long vector goes at the pace of the slowest.
std::uint64_t CostModel::time(std::size_t bytes, std::size_t transfer,
                              const AggregatorCapacity& aggregators, std::uint32_t share) const {
  const std::uint64_t limit = layout_.chunk_elements(transfer, 1);
  const std::uint64_t chunks = std::max<std::uint64_t>(1, (bytes + limit - 1) / limit);
  Load load = chunk_load(bytes / chunks, bytes, share);
  Load first = load;
  if (const std::uint64_t size = bytes_in(bytes / chunks, offloaded_blocks_) * share / kWholeShare;
      size > 0) {
    add_fragments(first, size, true, aggregators);
    add_fragments(load, size, false, aggregators);
  }
  // Each link of a chain has chunks of its own in flight.
  const std::uint64_t relays = std::uint64_t{use_.relays} + use_.local_hops + use_.remote_hops;
  // The first chunk goes alone, but only a rank that waits for the others notices.
  const std::uint64_t serial = relays > 0 ? 1 : std::min<std::uint64_t>(chunks, 2);
  return serial * first.alone() + (chunks - serial) * load.pace(kChunksInFlight * (1 + relays));
}

// Nothing overlaps with the short first chunk, with the work on the host before the first fragment
// and after the last result, or with that result's way.
std::uint64_t CostModel::striped_time(std::size_t bytes, std::size_t transfer,
                                      std::uint32_t stripes, const AggregatorCapacity& aggregators,
                                      std::uint32_t share) const {
  const StripedCut cut(layout_, stripes, transfer, bytes, 1);
  const Load stripe = chunk_load(cut.later / stripes, bytes, share);
  Load load{.processor = stripes * stripe.processor,
            .port_out = stripes * stripe.port_out,
            .port_in = stripes * stripe.port_in,
            .travel = stripes * stripe.travel};
  Load fragments;
  if (const std::uint64_t size = bytes_in(cut.later, offloaded_blocks_) * share / kWholeShare;
      size > 0) {
    add_fragments(load, size, true, aggregators);
    add_fragments(fragments, size, true, aggregators);
  }
  return chunk_load(cut.first, bytes, 0).alone() +
         stripes * chunk_load(cut.later / stripes, bytes, kWholeShare).processor +
         cut.later_chunks * load.pace(kChunksInFlight) + fragments.travel;
}

// The balanced share is best where only the links count. The whole saves the hosts' rounds too, and
// a smaller one the aggregators' delay.
Split CostModel::split(std::size_t bytes, std::size_t transfer, std::uint32_t stripes,
                       const AggregatorCapacity& aggregators, bool is_forced) const {
  const std::uint64_t unaided = time(bytes, transfer);
  Split best{0, unaided, unaided};
  if (aggregators.width == 0) return best;
  const TransferCosts& lane = shape_->remote_costs();
  const std::uint64_t all = std::uint64_t{shape_->hosts()} * kWholeShare;
  const std::uint64_t links = std::min(
      aggregators.megabits * port_byte_ps(lane) * kWholeShare / use_.senders / kByteMegabitPs, all);
  // The more fragments there are, the longer the hosts' own rounds wait behind them.
  const std::uint32_t balanced =
      balanced_share(shape_->hosts(), links + links * links / all * lane.incast_percent / 100);
  const auto time_with = [&](std::uint32_t share) {
    return stripes > 1 ? striped_time(bytes, transfer, stripes, aggregators, share)
                       : time(bytes, transfer, aggregators, share);
  };
  if (is_forced) return {balanced, unaided, time_with(balanced)};
  for (const std::uint32_t share : {balanced, kWholeShare, balanced / 2}) {
    const std::uint64_t aided = time_with(share);
    // The model is good to a few percent, and a loss would be worse than a gain forgone.
    if (aided < std::min(best.aided_ps, unaided - unaided / 20)) best = {share, unaided, aided};
  }
  return best;
}

std::uint32_t CostModel::most_stripes(std::size_t bytes, std::size_t transfer) const {
  const std::size_t in_flight = kChunksInFlight * layout_.chunk_elements(transfer, 1);
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(bytes / in_flight, 1, kMostStripes));
}

std::uint64_t slowest_time(std::span<const CostModel> models, std::size_t bytes,
                           std::size_t transfer) {
  std::uint64_t time = 0;
  for (const CostModel& model : models) time = std::max(time, model.time(bytes, transfer));
  return time;
}

Price best_price(std::span<const CostModel> models, const Shape& shape, std::size_t bytes) {
  Price best{slowest_time(models, bytes, shape.pipelined_size()), shape.pipelined_size()};
  if (!models.front().has_relays_between_hosts()) return best;
  for (std::size_t transfer = best.transfer / 2; transfer >= kLeastTransfer; transfer /= 2) {
    // More messages load a processor that the application could use, so the gain must be clear.
    const std::uint64_t time = slowest_time(models, bytes, transfer);
    if (time < best.time - best.time / 50) best = {time, transfer};
  }
  return best;
}

}  // namespace sharp
