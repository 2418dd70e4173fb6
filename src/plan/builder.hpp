#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "plan/plan.hpp"

namespace sharp {

// Writes a plan step by step. It keeps track of where the rank's own data is: in the input until
// something has been received or reduced, and in the output from then on.
class PlanBuilder {
 public:
  explicit PlanBuilder(Layout layout) { plan_.layout = layout; }

  void receive(Rank from, Blocks blocks) {
    add({.action = Action::receive, .blocks = blocks, .index = from});
    received_ = true;
  }

  void borrow(Rank from, Blocks blocks) {
    add({.action = Action::borrow, .blocks = blocks, .index = from});
  }

  void send(std::span<const Rank> to, Blocks blocks) {
    add({.action = Action::send,
         .buffer = own_,
         .blocks = blocks,
         .index = count(plan_.peers),
         .peer_count = count(to)});
    plan_.peers.insert(plan_.peers.end(), to.begin(), to.end());
  }

  void send(Rank to, Blocks blocks) { send(std::span(&to, 1), blocks); }

  void wait() {
    add({.action = Action::wait});
    if (received_) own_ = Buffer::output;
  }

  void reduce(Rank position, Blocks blocks) { reduce(own_, position, blocks); }

  // For blocks that are still in `own` although others have moved on.
  void reduce(Buffer own, Rank position, Blocks blocks) {
    add({.action = Action::reduce,
         .buffer = own,
         .position = static_cast<std::uint8_t>(position),
         .blocks = blocks});
    own_ = Buffer::output;
  }

  Buffer own() const { return own_; }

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
  void add(const Step& step) { plan_.steps.push_back(step); }

  Plan plan_;
  Buffer own_ = Buffer::input;
  bool received_ = false;
};

}  // namespace sharp
