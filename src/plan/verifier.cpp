#include "plan/verifier.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "base/status.hpp"
#include "plan/flaw.hpp"
#include "plan/offloaded_steps.hpp"

namespace sharp {
namespace {

using Values = std::vector<Expressions::Id>;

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
    require(step.target != Buffer::input, rank, "writes to its input");
    since_loop = step.action == Action::loop ? 0 : since_loop + 1;
  }
  require(std::ranges::all_of(plan.peers, [&](Rank peer) { return peer < all.size(); }), rank,
          "sends to a rank outside the group");
}

// Where the smaller of the caller's buffers lies.
enum class Overlay : std::uint8_t { apart, at_own_section, at_start };

class Verifier {
 public:
  Verifier(std::span<const Plan> plans, Collective collective, Rank root, Overlay overlay,
           bool is_in_order)
      : plans_(plans),
        layout_(plans.front().layout),
        collective_(with_equal_parts(collective)),
        is_in_order_(is_in_order || is_scan(collective)),
        is_framed_(is_pairwise(collective) && layout_.widest > 1),
        has_extents_(has_parts(collective) && !is_framed_),
        root_(root),
        size_(static_cast<Rank>(plans.size())),
        expressions_(layout_.sectioned ? size_ * size_ : size_) {
    for (Rank rank = 0; rank < size_; ++rank) {
      ranks_.push_back(lay_out(rank, overlay));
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
    for (Rank rank = 0; rank < size_; ++rank) check_finished(rank);
    for (Rank rank = 0; rank < size_; ++rank) {
      for (std::uint32_t block = 0; block < extent_of(rank, Buffer::output).count; ++block) {
        check_result(rank, block);
      }
    }
  }

  // After verify(), of an allreduce.
  void check_folds(FoldOrder order) {
    Values operands(size_);
    for (std::uint32_t block = 0; block < layout_.blocks; ++block) {
      std::iota(operands.begin(), operands.end(), 0);
      const Rank last = fold(order, size_, block, [&](Rank left, Rank right) {
        operands[left] = expressions_.fold(std::array{operands[left], operands[right]});
      });
      require(result(0, block) == operands[last], 0,
              "computes block {} in another order than an aggregator", block);
    }
  }

  // The same.
  Values results() const {
    Values all;
    for (std::uint32_t block = 0; block < layout_.blocks; ++block) all.push_back(result(0, block));
    return all;
  }

  Expressions& expressions() { return expressions_; }

 private:
  struct Receive {
    Rank from;
    Blocks blocks;
    Blocks target;  // In memory. Empty if borrowed.
    Values extents;
    Values data{};  // Empty until it has arrived.
  };

  struct State {
    Cursor cursor;
    std::array<Blocks, 3> buffers{};  // Where each Buffer is in memory.
    Values memory{};
    Values held{};  // The extent with which each block of the work buffer was last written.
    std::vector<Receive> receives{};  // Of this round.
    std::vector<Blocks> sending{};    // The memory that this round's sends read.
    bool has_sent = false;
    std::vector<Receive> borrowed{};  // Of the last round, waiting for their reduction.
    std::uint32_t peers_served = 0;   // Of the current send.
    bool has_offloaded = false;       // And not yet collected.
  };

  // Unless the layout is in sections, blocks are never mixed, so one symbol does for all of a
  // rank's.
  Expressions::Id input_of(Rank rank, std::uint32_t section) const {
    return layout_.sectioned ? section * size_ + rank : rank;
  }

  State lay_out(Rank rank, Overlay overlay) const {
    const Sections sections = sections_of(collective_, size_, rank == root_);
    const std::uint32_t scale = layout_.sectioned ? 1 : layout_.blocks;
    Blocks input{0, sections.input * scale};
    Blocks output{0, sections.output * scale};
    if (overlay == Overlay::apart && collective_ != Collective::broadcast) {
      output.first = input.count;
    } else if (overlay == Overlay::at_own_section && input.count > 0 && output.count > 0 &&
               input.count != output.count) {
      (input.count < output.count ? input : output).first = rank;
    }
    const Blocks work{input.count + output.count, plans_[rank].work_blocks};
    State state{Cursor(plans_[rank]),
                {input, output, work},
                Values(work.first + work.count, Expressions::kUndefined),
                Values(work.count)};
    for (std::uint32_t block = 0; block < input.count; ++block) {
      state.memory[input.first + block] = input_of(rank, block);
    }
    return state;
  }

  Blocks extent_of(Rank rank, Buffer buffer) const {
    return ranks_[rank].buffers[static_cast<std::size_t>(buffer)];
  }

  Blocks locate(Rank rank, Buffer buffer, Blocks blocks) const {
    const Blocks whole = extent_of(rank, buffer);
    require(blocks.count > 0 && blocks.count <= whole.count &&
                blocks.first <= whole.count - blocks.count,
            rank, "names blocks outside the chunk");
    return {whole.first + blocks.first, blocks.count};
  }

  // The slices that a chunk takes from the caller's sections are not next to each other.
  Blocks locate_run(Rank rank, Buffer buffer, Blocks blocks) const {
    require(!layout_.sectioned || buffer == Buffer::work || blocks.count == 1, rank,
            "takes several of the caller's sections for one run of bytes");
    return locate(rank, buffer, blocks);
  }

  // Names the count that gives a block of one of the caller's buffers its length.
  Expressions::Id count_behind(Rank rank, Buffer buffer, std::uint32_t block) const {
    if (collective_ == Collective::alltoall) {
      return buffer == Buffer::input ? rank * size_ + block : block * size_ + rank;
    }
    return extent_of(rank, buffer).count == size_ ? block : rank;
  }

  // The same for each block of a place, as Chunk finds it. Empty if all counts are equal.
  Values extents_of(Rank rank, Place place) const {
    Values extents;
    const std::vector<Rank>& order = plans_[rank].order;
    const Buffer by_rank =
        extent_of(rank, Buffer::output).count == size_ ? Buffer::output : Buffer::input;
    for (std::uint32_t i = 0; has_extents_ && i < place.blocks.count; ++i) {
      const std::uint32_t block = place.blocks.first + i;
      if (place.buffer != Buffer::work) {
        extents.push_back(count_behind(rank, place.buffer, block));
        continue;
      }
      require(order.empty() ? place.blocks.count == 1 && place.part < size_ : block < order.size(),
              rank, "does not say whose part block {} holds", block);
      extents.push_back(count_behind(rank, by_rank, order.empty() ? place.part : order[block]));
    }
    return extents;
  }

  Values extents_read(Rank rank, Place place) const {
    Values extents = extents_of(rank, place);
    require(
        place.buffer != Buffer::work || std::equal(extents.begin(), extents.end(),
                                                   ranks_[rank].held.begin() + place.blocks.first),
        rank, "reads block {} with the count of another part", place.blocks.first);
    return extents;
  }

  Values extents_written(Rank rank, Place place) {
    Values extents = extents_of(rank, place);
    if (place.buffer == Buffer::work) {
      std::ranges::copy(extents, ranks_[rank].held.begin() + place.blocks.first);
    }
    return extents;
  }

  // False if the step blocks.
  bool perform(Rank rank, const Step& step, Blocks blocks) {
    if (step.action == Action::wait) return wait(rank);
    if (step.action == Action::reduce) {
      reduce(rank, step, blocks);
      return true;
    }
    require(ranks_[rank].borrowed.empty(), rank, "borrows data that it never reduces");
    if (step.action == Action::offload || step.action == Action::collect) {
      State& state = ranks_[rank];
      require(collective_ == Collective::allreduce, rank, "offloads, which only an allreduce may");
      require(state.receives.empty() && !state.has_sent, rank,
              "offloads or collects without waiting first");
      state.has_offloaded = step.action == Action::offload;
      return true;
    }
    if (step.action == Action::copy) {
      copy(rank, step, blocks);
      return true;
    }
    if (step.action == Action::include) {
      include(rank, step, blocks);
      return true;
    }
    require(
        !is_framed_ || (step.action == Action::send ? step.buffer : step.target) == Buffer::work,
        rank, "bundles parts, and yet transfers one without a frame");
    require(
        blocks.count > 0 && (layout_.sectioned || blocks.first + blocks.count <= layout_.blocks),
        rank, "names blocks outside the chunk");
    require(blocks.count <= layout_.widest, rank, "has a message wider than its layout says");
    if (step.action == Action::send) return send(rank, step, blocks);
    const Place to = step.destination(blocks);
    if (step.action == Action::borrow) {
      open(rank, {step.index, blocks, {}, extents_of(rank, to)});
    } else {
      open(rank,
           {step.index, blocks, locate_run(rank, step.target, blocks), extents_written(rank, to)});
    }
    return true;
  }

  void include(Rank rank, const Step& step, Blocks blocks) {
    Cursor next = ranks_[rank].cursor;
    next.advance();
    require(!next.done() && next.step().action == Action::reduce, rank,
            "includes data that it never reduces");
    const Blocks source = locate_run(rank, step.buffer, blocks);
    ranks_[rank].borrowed.push_back(
        {rank, blocks, {}, extents_read(rank, step.source(blocks)), read(rank, source)});
  }

  void open(Rank rank, const Receive& receive) {
    State& state = ranks_[rank];
    require(state.receives.size() < kMaxFanIn, rank, "has too many receives open");
    require(std::ranges::count(state.receives, receive.from, &Receive::from) == 0, rank,
            "receives twice from rank {} in one round", receive.from);
    require(!is_being_received(rank, receive.target), rank, "receives twice into block {}",
            receive.blocks.first);
    require(!is_being_sent(rank, receive.target), rank, "receives into block {} while sending it",
            receive.blocks.first);
    state.receives.push_back(receive);
    runnable_.push_back(receive.from);
  }

  bool send(Rank rank, const Step& step, Blocks blocks) {
    State& state = ranks_[rank];
    const Blocks source = locate_run(rank, step.buffer, blocks);
    for (const Rank peer : plans_[rank].peers_of(step).subspan(state.peers_served)) {
      // A rank's message to itself is a copy, and a copy onto itself is harmless.
      if (peer != rank) {
        require(!is_being_received(rank, source), rank, "sends block {} while receiving into it",
                blocks.first);
        state.sending.push_back(source);
      }
      std::vector<Receive>& receives = ranks_[peer].receives;
      const auto receive = std::ranges::find(receives, rank, &Receive::from);
      if (receive == receives.end() || !receive->data.empty()) return false;
      require(are_alike(receive->blocks, blocks), rank, "sends other blocks than rank {} expects",
              peer);
      require(ranks_[peer].has_offloaded == state.has_offloaded, rank,
              "sends to rank {} while only one of them is between offload and collect", peer);
      receive->data = read(rank, source);
      require(receive->extents == extents_read(rank, step.source(blocks)), rank,
              "sends another part than rank {} expects", peer);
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
      if (receive.target.count == 0) {
        state.borrowed.push_back(std::move(receive));
      } else {
        std::ranges::copy(receive.data, state.memory.begin() + receive.target.first);
      }
    }
    state.receives.clear();
    state.sending.clear();
    state.has_sent = false;
    return true;
  }

  void reduce(Rank rank, const Step& step, Blocks blocks) {
    State& state = ranks_[rank];
    const Blocks source = locate_run(rank, step.buffer, blocks);
    const Blocks target = locate_run(rank, step.target, step.moved(blocks));
    require(state.receives.empty() && !state.has_sent, rank, "reduces without waiting first");
    require(!state.borrowed.empty() && step.position <= state.borrowed.size(), rank,
            "reduces operands that it has not borrowed");
    require(are_alike(blocks, step.moved(blocks)) && (source == target || !overlap(source, target)),
            rank, "reduces into the wrong blocks");
    const Values own = read(rank, source);
    const Values extents = extents_read(rank, step.source(blocks));
    require(std::ranges::count(state.borrowed, extents, &Receive::extents) ==
                    std::ssize(state.borrowed) &&
                extents_written(rank, step.destination(blocks)) == extents,
            rank, "reduces different parts with each other");
    Values operands;
    for (std::uint32_t i = 0; i < blocks.count; ++i) {
      operands.clear();
      for (const Receive& receive : state.borrowed) {
        require(are_alike(receive.blocks, blocks), rank,
                "reduces different blocks with each other");
        operands.push_back(receive.data[i]);
      }
      operands.insert(operands.begin() + step.position, own[i]);
      state.memory[target.first + i] = expressions_.fold(operands);
    }
    state.borrowed.clear();
  }

  void copy(Rank rank, const Step& step, Blocks blocks) {
    require(layout_.sectioned, rank, "copies, which only a layout in sections allows");
    const Blocks source = locate(rank, step.buffer, blocks);
    const Blocks target = locate(rank, step.target, step.moved(blocks));
    require(!is_framed_ || step.buffer == Buffer::work || step.target == Buffer::work, rank,
            "bundles parts, and yet copies one without a frame");
    const Values extents = extents_read(rank, step.source(blocks));
    require(extents_written(rank, step.destination(blocks)) == extents, rank,
            "copies block {} to the place of another part", blocks.first);
    if (source == target) return;
    require(!overlap(source, target) && !is_being_received(rank, source) &&
                !is_being_received(rank, target) && !is_being_sent(rank, target),
            rank, "copies block {} while it or its target is in use", blocks.first);
    std::ranges::copy(read(rank, source), ranks_[rank].memory.begin() + target.first);
  }

  // Sections are all of a size. Other blocks differ, and stand for different elements.
  bool are_alike(Blocks a, Blocks b) const {
    return layout_.sectioned ? a.count == b.count : a == b;
  }

  bool is_being_received(Rank rank, Blocks memory) const {
    return std::ranges::any_of(ranks_[rank].receives, [&](const Receive& receive) {
      return overlap(receive.target, memory);
    });
  }

  bool is_being_sent(Rank rank, Blocks memory) const {
    return std::ranges::any_of(ranks_[rank].sending,
                               [&](Blocks sent) { return overlap(sent, memory); });
  }

  Values read(Rank rank, Blocks memory) const {
    const auto first = ranks_[rank].memory.begin() + memory.first;
    Values values(first, first + memory.count);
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

  Expressions::Id result(Rank rank, std::uint32_t block) const {
    return ranks_[rank].memory[extent_of(rank, Buffer::output).first + block];
  }

  void check_result(Rank rank, std::uint32_t block) const {
    if (!reduces(collective_)) {
      const bool is_from_root =
          collective_ == Collective::broadcast || collective_ == Collective::scatter;
      const bool is_for_each =
          collective_ == Collective::scatter || collective_ == Collective::alltoall;
      require(result(rank, block) == input_of(is_from_root ? root_ : block, is_for_each ? rank : 0),
              rank, "ends with the wrong data in block {}", block);
      return;
    }
    const bool must_match = collective_ == Collective::allreduce && rank > 0;
    if (must_match && result(rank, block) == result(0, block)) return;

    Values inputs = expressions_.inputs(result(rank, block), size_ + 1);
    const bool is_sorted = std::ranges::is_sorted(inputs);
    std::ranges::sort(inputs);
    if (const auto twice = std::ranges::adjacent_find(inputs); twice != inputs.end()) {
      reject(rank, "counts rank {} twice in block {}", *twice % size_, block);
    }
    const Rank members =
        is_scan(collective_) ? rank + (collective_ == Collective::scan ? 1 : 0) : size_;
    for (Rank member = 0; member < members; ++member) {
      require(std::ranges::binary_search(inputs, input_of(member, is_scan(collective_) ? 0 : rank)),
              rank, "leaves rank {} out of block {}", member, block);
    }
    require(inputs.size() == members, rank, "mixes another section into block {}", block);
    require(is_sorted || !is_in_order_, rank, "computes block {} out of rank order", block);
    require(!must_match, rank, "computes block {} in another order than rank 0", block);
  }

  std::span<const Plan> plans_;
  Layout layout_;
  Collective collective_;
  bool is_in_order_;
  bool is_framed_;
  bool has_extents_;
  Rank root_;
  Rank size_;
  Expressions expressions_;
  std::vector<State> ranks_;
  std::vector<Rank> runnable_;
};

void verify_offloaded_steps(const OffloadedSteps& team, Overlay overlay) try {
  Verifier verifier(team.plans, Collective::allreduce, 0, overlay, false);
  verifier.verify();
  verifier.check_folds(team.order);
} catch (const Error& flaw) {
  throw Error(Status::invalid, "within team {}, {}", team.share, flaw.what());
}

}  // namespace

std::optional<std::string> verify(Collective collective, Rank root, std::span<const Plan> plans,
                                  std::span<const Plan> plans_in_place, bool is_in_order) {
  const char* mode = "";
  try {
    for (const std::span<const Plan> each : {plans, plans_in_place}) {
      for (Rank rank = 0; rank < each.size(); ++rank) check_form(each[rank], rank, plans);
    }
    const auto verify_with = [&](std::span<const Plan> each, Overlay overlay) {
      const std::vector<OffloadedSteps> teams = isolate_offloaded_steps(each);
      Verifier(each, collective, root, overlay, is_in_order).verify();
      for (const OffloadedSteps& team : teams) verify_offloaded_steps(team, overlay);
    };
    verify_with(plans, Overlay::apart);
    mode = "in place, ";
    verify_with(plans_in_place, Overlay::at_own_section);
    if (with_equal_parts(collective) == Collective::reduce_scatter) {
      verify_with(plans_in_place, Overlay::at_start);
    }
    return std::nullopt;
  } catch (const Error& flaw) {
    return std::string(mode) + flaw.what();
  }
}

std::vector<Expressions::Id> evaluate_allreduce(std::span<const Plan> plans,
                                                Expressions& expressions) {
  Verifier verifier(plans, Collective::allreduce, 0, Overlay::apart, false);
  std::swap(verifier.expressions(), expressions);
  verifier.verify();
  std::swap(verifier.expressions(), expressions);
  return verifier.results();
}

}  // namespace sharp
