#include "plan/verifier.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.hpp"
#include "plan/expressions.hpp"

namespace sharp {
namespace {

using Values = std::vector<Expressions::Id>;

template <class... Args>
void require(bool holds, Rank rank, fmt::format_string<Args...> flaw, Args&&... args) {
  if (!holds) {
    throw Error(Status::invalid, "rank {} {}", rank,
                fmt::format(flaw, std::forward<Args>(args)...));
  }
}

bool overlap(Blocks a, Blocks b) {
  return a.first < b.first + b.count && b.first < a.first + a.count;
}

// What Cursor and the executor take for granted.
void check_form(const Plan& plan, Rank rank, std::span<const Plan> all) {
  require(plan.layout == all.front().layout, rank, "has another layout than rank 0");
  std::size_t since_loop = 0;
  for (const Step& step : plan.steps) {
    if (step.action == Action::loop) {
      require(step.index < plan.loops.size(), rank, "has a malformed loop");
      const Loop& loop = plan.loops[step.index];
      require(loop.length > 0 && loop.length <= since_loop && loop.times > 0 && loop.period > 0,
              rank, "has a malformed loop");
    } else if (step.action == Action::send) {
      require(step.index + step.peer_count <= plan.peers.size(), rank, "has a malformed send");
    } else if (step.action == Action::receive || step.action == Action::borrow) {
      require(step.index < all.size(), rank, "receives from a rank outside the group");
    }
    since_loop = step.action == Action::loop ? 0 : since_loop + 1;
  }
  require(std::ranges::all_of(plan.peers, [&](Rank peer) { return peer < all.size(); }), rank,
          "sends to a rank outside the group");
}

class Verifier {
 public:
  Verifier(std::span<const Plan> plans, bool in_place)
      : plans_(plans), in_place_(in_place), expressions_(static_cast<Rank>(plans.size())) {
    for (Rank rank = 0; rank < plans.size(); ++rank) {
      const Expressions::Id initial =
          in_place ? Expressions::input_of(rank) : Expressions::kUndefined;
      ranks_.push_back({Cursor(plans[rank]), Values(plans[rank].layout.blocks, initial)});
      runnable_.push_back(rank);
    }
  }

  void verify() {
    while (!runnable_.empty()) {
      const Rank rank = runnable_.back();
      runnable_.pop_back();
      Cursor& cursor = ranks_[rank].cursor;
      while (!cursor.done() && perform(rank, cursor.step(), cursor.blocks())) cursor.advance();
    }
    for (Rank rank = 0; rank < ranks_.size(); ++rank) check_finished(rank);
    check_results();
  }

 private:
  struct Receive {
    Rank from;
    Blocks blocks;
    bool borrowed;
    Values data{};  // Empty until it has arrived.
  };

  struct State {
    Cursor cursor;
    Values output;
    std::vector<Receive> receives{};  // Of this round.
    std::vector<Blocks> sending{};    // Output blocks that this round's sends read.
    bool has_sent = false;
    std::vector<Receive> borrowed{};  // Of the last round, waiting for their reduction.
    std::uint32_t peers_served = 0;   // Of the current send.
  };

  // False if the step blocks.
  bool perform(Rank rank, const Step& step, Blocks blocks) {
    if (step.action == Action::wait) return wait(rank);
    const Layout& layout = plans_[rank].layout;
    require(blocks.count > 0 && blocks.first + blocks.count <= layout.blocks, rank,
            "names blocks outside the chunk");
    if (step.action == Action::reduce) {
      reduce(rank, step, blocks);
      return true;
    }
    require(blocks.count <= layout.widest, rank, "has a message wider than its layout says");
    require(ranks_[rank].borrowed.empty(), rank, "borrows data that it never reduces");
    if (step.action == Action::send) return send(rank, step, blocks);
    open(rank, {step.index, blocks, step.action == Action::borrow});
    return true;
  }

  void open(Rank rank, const Receive& receive) {
    State& state = ranks_[rank];
    require(state.receives.size() < kMaxFanIn, rank, "has too many receives open");
    require(std::ranges::count(state.receives, receive.from, &Receive::from) == 0, rank,
            "receives twice from rank {} in one round", receive.from);
    if (!receive.borrowed) {
      require(!is_being_received(rank, receive.blocks), rank, "receives twice into block {}",
              receive.blocks.first);
      require(
          std::ranges::none_of(state.sending, [&](Blocks b) { return overlap(b, receive.blocks); }),
          rank, "receives into block {} while sending it", receive.blocks.first);
    }
    state.receives.push_back(receive);
    runnable_.push_back(receive.from);
  }

  bool send(Rank rank, const Step& step, Blocks blocks) {
    State& state = ranks_[rank];
    for (const Rank peer : plans_[rank].peers_of(step).subspan(state.peers_served)) {
      // A rank's message to itself is a copy, and a copy onto itself is harmless.
      if (is_output(step.buffer) && peer != rank) {
        require(!is_being_received(rank, blocks), rank, "sends block {} while receiving into it",
                blocks.first);
        state.sending.push_back(blocks);
      }
      std::vector<Receive>& receives = ranks_[peer].receives;
      const auto receive = std::ranges::find(receives, rank, &Receive::from);
      if (receive == receives.end() || !receive->data.empty()) return false;
      require(receive->blocks == blocks, rank, "sends other blocks than rank {} expects", peer);
      receive->data = read(rank, step.buffer, blocks);
      runnable_.push_back(peer);
      ++state.peers_served;
    }
    state.peers_served = 0;
    state.has_sent = true;
    return true;
  }

  bool wait(Rank rank) {
    State& state = ranks_[rank];
    require(state.borrowed.empty(), rank, "borrows data that it never reduces");
    if (std::ranges::any_of(state.receives, [](const Receive& r) { return r.data.empty(); })) {
      return false;
    }
    for (Receive& receive : state.receives) {
      if (receive.borrowed) {
        state.borrowed.push_back(std::move(receive));
      } else {
        std::ranges::copy(receive.data, state.output.begin() + receive.blocks.first);
      }
    }
    state.receives.clear();
    state.sending.clear();
    state.has_sent = false;
    return true;
  }

  void reduce(Rank rank, const Step& step, Blocks blocks) {
    State& state = ranks_[rank];
    require(state.receives.empty() && !state.has_sent, rank, "reduces without waiting first");
    require(!state.borrowed.empty() && step.position <= state.borrowed.size(), rank,
            "reduces operands that it has not borrowed");
    const Values own = read(rank, step.buffer, blocks);
    for (std::uint32_t i = 0; i < blocks.count; ++i) {
      Values operands;
      for (const Receive& receive : state.borrowed) {
        require(receive.blocks == blocks, rank, "reduces different blocks with each other");
        operands.push_back(receive.data[i]);
      }
      operands.insert(operands.begin() + step.position, own[i]);
      state.output[blocks.first + i] = expressions_.fold(operands);
    }
    state.borrowed.clear();
  }

  bool is_output(Buffer buffer) const { return in_place_ || buffer == Buffer::output; }

  bool is_being_received(Rank rank, Blocks blocks) const {
    return std::ranges::any_of(ranks_[rank].receives, [&](const Receive& receive) {
      return !receive.borrowed && overlap(receive.blocks, blocks);
    });
  }

  Values read(Rank rank, Buffer buffer, Blocks blocks) const {
    Values values(blocks.count, Expressions::input_of(rank));
    if (is_output(buffer)) {
      std::copy_n(ranks_[rank].output.begin() + blocks.first, blocks.count, values.begin());
    }
    require(std::ranges::count(values, Expressions::kUndefined) == 0, rank,
            "reads output that it has not written");
    return values;
  }

  void check_finished(Rank rank) const {
    const State& state = ranks_[rank];
    require(state.cursor.done(), rank, "blocks for ever");
    require(state.receives.empty() && !state.has_sent, rank, "ends without waiting");
    require(state.borrowed.empty(), rank, "borrows data that it never reduces");
  }

  void check_results() const {
    for (std::uint32_t block = 0; block < plans_.front().layout.blocks; ++block) {
      const Expressions::Id first = ranks_.front().output[block];
      check_counts(0, block);
      for (Rank rank = 1; rank < ranks_.size(); ++rank) {
        if (ranks_[rank].output[block] == first) continue;
        check_counts(rank, block);
        require(false, rank, "computes block {} in another order than rank 0", block);
      }
    }
  }

  void check_counts(Rank rank, std::uint32_t block) const {
    const auto counts = expressions_.count_inputs(ranks_[rank].output[block]);
    const auto [fewest, most] = std::ranges::minmax_element(counts);
    require(*most <= 1, rank, "counts rank {} twice in block {}", most - counts.begin(), block);
    require(*fewest == 1, rank, "leaves rank {} out of block {}", fewest - counts.begin(), block);
  }

  std::span<const Plan> plans_;
  bool in_place_;
  Expressions expressions_;
  std::vector<State> ranks_;
  std::vector<Rank> runnable_;
};

}  // namespace

std::optional<std::string> verify_allreduce(std::span<const Plan> plans) {
  const char* mode = "";
  try {
    for (Rank rank = 0; rank < plans.size(); ++rank) check_form(plans[rank], rank, plans);
    Verifier(plans, false).verify();
    mode = "in place, ";
    Verifier(plans, true).verify();
    return std::nullopt;
  } catch (const Error& flaw) {
    return std::string(mode) + flaw.what();
  }
}

}  // namespace sharp
