#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "plan/plan.hpp"

namespace sharp {

// The whole chunk, in the default Layout.
inline constexpr Blocks kOnlyBlock{0, 1};

constexpr Place in_input(std::uint32_t block) {
  return {Buffer::input, {block, 1}};
}

constexpr Place in_output(std::uint32_t block) {
  return {Buffer::output, {block, 1}};
}

constexpr Place in_work(std::uint32_t first, std::uint32_t count = 1) {
  return {Buffer::work, {first, count}};
}

// A block of the work buffer that holds a slice of some rank's part.
constexpr Place in_work_for(Rank part, std::uint32_t block = 0) {
  return {Buffer::work, {block, 1}, part};
}

// Writes a plan step by step. Given Blocks and not a Place, it keeps track of where the rank's own
// data is: in the input until something has been received or reduced, and at `home` from then on.
class PlanBuilder {
 public:
  // Before the first step, unless the default Layout and the output serve.
  void lay_out(Layout layout, Buffer home = Buffer::output) {
    plan_.layout = layout;
    home_ = home;
  }

  void bundle_in_order(const std::vector<Rank>& order) { plan_.order = order; }

  void receive(Rank from, Place to) {
    add({.action = Action::receive,
         .target = written(to),
         .blocks = to.blocks,
         .index = from,
         .part = to.part});
  }

  void receive(Rank from, Blocks blocks) {
    receive(from, Place{home_, blocks});
    received_ = true;
  }

  void borrow(Rank from, Blocks blocks, Rank part = 0) {
    add({.action = Action::borrow,
         .target = Buffer::work,
         .blocks = blocks,
         .index = from,
         .part = part});
  }

  void send(std::span<const Rank> to, Place from) {
    add({.action = Action::send,
         .buffer = from.buffer,
         .blocks = from.blocks,
         .index = count(plan_.peers),
         .part = from.part,
         .peer_count = count(to) & INT32_MAX >> 1});
    plan_.peers.insert(plan_.peers.end(), to.begin(), to.end());
  }

  void send(std::span<const Rank> to, Blocks blocks) { send(to, Place{own_, blocks}); }
  void send(Rank to, Place from) { send(std::span(&to, 1), from); }
  void send(Rank to, Blocks blocks) { send(to, Place{own_, blocks}); }

  void wait() {
    add({.action = Action::wait});
    if (received_) own_ = home_;
  }

  void reduce(Place own, Rank position, Place to) {
    add({.action = Action::reduce,
         .buffer = own.buffer,
         .target = written(to),
         .position = static_cast<std::uint8_t>(position),
         .blocks = own.blocks,
         .index = to.blocks.first - own.blocks.first,
         .part = part_of(own, to)});
  }

  // Reduces two operands that are both here already.
  void combine(Place left, Place right, Place to) {
    add({.action = Action::include,
         .buffer = left.buffer,
         .blocks = left.blocks,
         .part = left.part});
    reduce(right, 1, to);
  }

  // For blocks that are still in `own` although others have moved on.
  void reduce(Buffer own, Rank position, Blocks blocks) {
    reduce(Place{own, blocks}, position, Place{home_, blocks});
    own_ = home_;
  }

  void reduce(Rank position, Blocks blocks) { reduce(own_, position, blocks); }

  // One that goes on where the last left off joins it.
  void copy(Place from, Place to) {
    const Step step{.action = Action::copy,
                    .buffer = from.buffer,
                    .target = written(to),
                    .blocks = from.blocks,
                    .index = to.blocks.first - from.blocks.first,
                    .part = part_of(from, to)};
    Step* last = plan_.steps.empty() ? nullptr : &plan_.steps.back();
    if (last != nullptr && last->action == step.action && last->buffer == step.buffer &&
        last->target == step.target && last->index == step.index && last->part == step.part &&
        last->blocks.first + last->blocks.count == step.blocks.first) {
      last->blocks.count += step.blocks.count;
    } else {
      add(step);
    }
  }

  // `body` adds the exchange among hosts: see Aggregation.
  template <class Body>
  void offload(Aggregation aggregation, Blocks range, const Body& body) {
    plan_.aggregation = std::move(aggregation);
    const Buffer operand = own_;
    add({.action = Action::offload, .buffer = operand, .blocks = range});
    body();
    add({.action = Action::collect, .buffer = operand, .blocks = range});
  }

  Buffer home() const { return home_; }
  Buffer own() const { return own_; }
  void take_as_own(Buffer buffer) {
    own_ = buffer;
    received_ = false;
  }

  // Repeats what `body` adds, as Loop describes.
  template <class Body>
  void loop(std::uint32_t times, std::uint32_t stride, std::uint32_t period, Body body) {
    if (times == 0) return;
    const std::uint32_t begin = count(plan_.steps);
    body();
    const std::uint32_t length = count(plan_.steps) - begin;
    if (times == 1 || length == 0) return;
    add({.action = Action::loop, .index = count(plan_.loops)});
    plan_.loops.push_back({length, times, stride, period});
  }

  // Covers `range` with messages no wider than the layout allows: `body` adds the steps for the
  // first piece, and a loop does the rest. The range must start at a multiple of its length.
  template <class Body>
  void in_pieces(Blocks range, Body body) {
    const std::uint32_t width = plan_.layout.widest;
    loop(range.count / width, width, range.count, [&] { body(Blocks{range.first, width}); });
  }

  Plan finish() && { return std::move(plan_); }

 private:
  static std::uint32_t count(const auto& items) { return static_cast<std::uint32_t>(items.size()); }
  static Rank part_of(Place from, Place to) {
    return from.buffer == Buffer::work ? from.part : to.part;
  }
  void add(const Step& step) { plan_.steps.push_back(step); }

  Buffer written(Place place) {
    if (place.buffer == Buffer::work) {
      const Blocks reach = plan_.layout.sectioned ? place.blocks : Blocks{0, plan_.layout.blocks};
      plan_.work_blocks = std::max(plan_.work_blocks, reach.first + reach.count);
    }
    return place.buffer;
  }

  Plan plan_;
  Buffer home_ = Buffer::output;
  Buffer own_ = Buffer::input;
  bool received_ = false;
};

}  // namespace sharp
