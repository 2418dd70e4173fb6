#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/fold_order.hpp"
#include "topo/shape.hpp"

// A plan says what one rank does with one chunk of the vector. It knows neither the element type
// nor the count: it cuts the chunk into equal blocks and names those. The executor runs it on
// chunk after chunk, several at a time, which is all that pipelining takes.
//
// Where a buffer has a section for each rank, as in allgather, a chunk is the same slice of every
// section, and each slice is a block. Sections may differ in length, as the parts of an allgatherv
// do. A block then has as much of the slice as its part reaches, which may be nothing.
namespace sharp {

// The most receives that a rank may have open at once.
inline constexpr std::size_t kMaxFanIn = 15;
// The most ranks that can all hear from each other in one round.
inline constexpr Rank kWidestTeam = kMaxFanIn + 1;

// The most chunks of one collective that are in flight at once.
inline constexpr std::uint32_t kChunksInFlight = 4;

// In place, the first two share memory. The work buffer is the chunk's own, and has no gaps.
enum class Buffer : std::uint8_t { input, output, work };

struct Blocks {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  friend bool operator==(Blocks, Blocks) = default;
};

// Some blocks of one buffer.
struct Place {
  Buffer buffer;
  Blocks blocks;
  // For a block of the work buffer in a plan without an `order`: the rank whose part it holds.
  Rank part = 0;
};

// The steps up to a `wait` are a round. A round has at most one receive from each peer.
enum class Action : std::uint8_t {
  receive,  // Opens a receive into the target.
  borrow,   // Opens a receive whose data stays where the lane puts it, for the next `reduce`.
  include,  // Takes blocks that are already here as the other operand of the `reduce` just after.
  send,     // Starts a send to each peer. May block until that peer has opened its receive.
  wait,     // Blocks until all that was opened or started has finished.
  reduce,   // Target = the borrowed data in order, with this rank's own at `position` among them.
  copy,     // Only in a layout of sections.
  loop,     // Closes a loop: see Loop.
  offload,  // These two enclose the exchange among hosts: see Aggregation.
  collect,
};

struct Step {
  Action action = Action::wait;
  Buffer buffer = Buffer::output;  // send, include, reduce, copy: where this rank's own data is.
  Buffer target = Buffer::output;  // receive, reduce, copy. A borrow has `work`.
  std::uint8_t position = 0;       // reduce
  Blocks blocks{};
  // receive, borrow: the peer. send: into Plan::peers. loop: into Plan::loops. reduce, copy: how
  // far the blocks move, modulo 2^32.
  std::uint32_t index = 0;
  Rank part = 0;                      // As in Place.
  std::uint32_t peer_count : 30 = 0;  // send
  // send: no later step of this rank computes into these blocks, so they may be read where they
  // are until the chunk ends. A later receive cannot come before they have been, as its data
  // depends on them. Any other step: nothing reads what it writes.
  bool is_last_use : 1 = false;
  // send: the next step to touch these blocks, and the next to take a message from this peer, is
  // one that receives them into the output. So the peer may write that message straight there.
  bool offers_direct_write : 1 = false;

  // Where a reduction or a copy puts these blocks.
  Blocks moved(Blocks from) const { return {from.first + index, from.count}; }
  // What it reads, and what it writes, given its blocks in the current pass.
  Place source(Blocks now) const { return {buffer, now, part}; }
  Place destination(Blocks now) const {
    return {target, action == Action::reduce || action == Action::copy ? moved(now) : now, part};
  }
};

// Runs the `length` steps before it `times` times in all. Each pass moves every block `stride`
// further on, wrapping around within aligned windows of `period` blocks. Loops do not nest.
struct Loop {
  std::uint32_t length = 0;
  std::uint32_t times = 0;
  std::uint32_t stride = 0;
  std::uint32_t period = 0;
};

// The same on every rank, because the chunk size follows from it.
struct Layout {
  std::uint32_t blocks = 1;  // How many a chunk has.
  std::uint32_t widest = 1;  // How many the longest message has.
  bool sectioned = false;

  static Layout of_sections(Rank ranks, std::uint32_t widest) { return {ranks, widest, true}; }

  friend bool operator==(Layout, Layout) = default;

  // The elements in a chunk whose longest message is `transfer` bytes at most, or one element.
  std::size_t chunk_elements(std::size_t transfer, std::size_t element_size) const {
    const std::size_t per_block = transfer / (widest * element_size);
    if (sectioned) return std::max<std::size_t>(per_block, 1);
    return per_block > 0 ? per_block * blocks : std::max<std::size_t>(transfer / element_size, 1);
  }
};

// The part of an allreduce that aggregators may share in. One rank from each host has its host's
// operand in the blocks and the buffer of an `offload` step. The steps from there to `collect` are
// an allreduce of those blocks among these ranks, into the output.
//
// The executor cuts the blocks in two. The steps run on the hosts' part while aggregators fold the
// other, and then on that too if some host has not received all of it. The bits do not depend on
// the cut, because the steps compute the nth block as fold(order, team.size(), n).
struct Aggregation {
  FoldOrder order{};
  std::vector<Rank> team;    // By host.
  Rank host = 0;             // This rank's place in it.
  std::uint32_t share = 0;   // Which of the teams this is.
  std::uint32_t shares = 1;  // How many there are.

  // Into how many runs, each with one order of operations, so many blocks fall.
  std::uint32_t runs(std::uint32_t blocks) const { return order == FoldOrder::ring ? blocks : 1; }
};

struct Plan {
  Layout layout;
  std::uint32_t work_blocks = 0;
  std::vector<Step> steps;
  std::vector<Rank> peers;
  std::vector<Loop> loops;
  // If its messages bundle sections: the rank whose part each block of the work buffer holds.
  std::vector<Rank> order;
  std::optional<Aggregation> aggregation;  // If it has an `offload` step.

  std::span<const Rank> peers_of(const Step& send) const {
    return std::span(peers).subspan(send.index, send.peer_count);
  }
};

// Walks a plan and unrolls its loops. It never rests on a `loop` step.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(const Plan& plan)
      : step_(plan.steps.data()), end_(step_ + plan.steps.size()), loops_(plan.loops.data()) {}

  bool done() const { return step_ == end_; }
  const Step& step() const { return *step_; }

  // The step's blocks in the current pass.
  Blocks blocks() const {
    Blocks blocks = step_->blocks;
    if (shift_ != 0) {
      const std::uint32_t offset = blocks.first % period_;
      blocks.first += (offset + shift_) % period_ - offset;
    }
    return blocks;
  }

  // The next advance() then comes to the next such step. It must not be in a loop, nor this one.
  void skip_to_before(Action action) {
    while (step_[1].action != action) ++step_;
  }

  void advance() {
    if (++step_ == end_ || step_->action != Action::loop) return;
    const Loop& loop = loops_[step_->index];
    if (++pass_ < loop.times) {
      period_ = loop.period;
      shift_ = (shift_ + loop.stride) % period_;
      step_ -= loop.length;
    } else {
      pass_ = shift_ = 0;
      ++step_;
    }
  }

 private:
  const Step* step_ = nullptr;
  const Step* end_ = nullptr;
  const Loop* loops_ = nullptr;
  std::uint32_t pass_ = 0;
  std::uint32_t shift_ = 0;
  std::uint32_t period_ = 1;
};

}  // namespace sharp
