#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "aggregation/wire.hpp"
#include "base/mapping.hpp"
#include "base/non_movable.hpp"
#include "reduce/kernels.hpp"

namespace sharp::aggregation {

// An aggregator's slots for one session. It collects each host's operand of a fragment, and folds
// them once it has all. It does no input or output, and trusts nothing that a host sends.
//
// A slot holds a row of buffers for the operands until they are folded, and one for the result
// until it has been sent. So a host that has its result can send its next operand while others
// still wait for theirs. There are enough for all slots, but those freed last are taken first, so
// hosts that keep pace touch few, which stay in the cache. All are in one fresh mapping, which
// holds no other session's bytes.
class Reducer : NonMovable {
 public:
  struct Result {
    Frame frame;
    Bytes payload;  // For every host. It stays until each has had note_sent().
  };

  // The call to which the oldest open fragment belongs.
  struct Wait {
    std::uint64_t sequence = 0;
    std::vector<Rank> hosts;  // Those whose operands of that fragment have not arrived.
  };

  // In bytes.
  static std::size_t memory_for(Rank hosts, const Grant& grant);

  // Throws Error if the terms are beyond the bounds in wire.hpp, or if there is no memory.
  Reducer(Rank hosts, const Grant& grant);

  // As in Connection::Receiver, for fragments. They throw Error if the host breaks the protocol or
  // disagrees with another, after which the session must end. The text completes "the host ...".
  MutableBytes place(Rank host, const Frame& fragment);
  std::optional<Result> arrived(Rank host, const Frame& fragment);
  void note_sent(Rank host, const Frame& result);

  // A host without whose operand the oldest open fragment cannot be folded, or kNoHost.
  Rank awaited_host() const;
  std::optional<Wait> wait() const;

  // Whether some host has begun to send a fragment that is not yet folded.
  bool has_open_fragments() const { return free_operands_.size() < slots_.size(); }
  bool has_unsent_results() const { return free_results_.size() < slots_.size(); }
  // It holds every operand and result.
  MutableBytes memory() const { return bytes_in(memory_); }

 private:
  // A host goes through these in turn, in each slot.
  enum class Stage : std::uint8_t { may_send, sending, arrived, owed_result };

  struct Slot {
    std::uint32_t number = 0;  // Of the fragment that it holds or expects.
    Rank placed = 0;           // The fragment is open unless this is zero.
    Rank arrived = 0;
    Rank unsent = 0;  // It holds a result unless this is zero.
    std::byte* operands = nullptr;
    std::byte* result = nullptr;
    // These describe the open fragment.
    Frame frame{};
    Kernel kernel = nullptr;
    std::uint32_t count = 0;    // Of elements.
    std::uint64_t ordinal = 0;  // Among all the fragments that have been opened.
  };

  std::size_t slot_of(Rank host, const Frame& frame) const;
  Stage& stage(std::size_t slot, Rank host) { return stages_[slot * hosts_ + host]; }
  std::byte* operand(const Slot& slot, Rank host) const;
  std::optional<std::size_t> oldest_open_slot() const;
  bool lacks(std::size_t slot, Rank host) const;

  void open(Slot& slot, const Frame& fragment);
  void fold_operands(const Slot& slot) const;

  Rank hosts_;
  std::uint32_t fragment_size_;
  std::uint32_t window_;
  Mapping memory_;
  std::vector<Slot> slots_;
  std::vector<Stage> stages_;
  std::vector<std::byte*> free_operands_;
  std::vector<std::byte*> free_results_;
  std::uint64_t opened_ = 0;
};

}  // namespace sharp::aggregation
