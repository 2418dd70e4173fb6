#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/pool.hpp"
#include "engine/exec/direct_writes.hpp"
#include "engine/proto/channel.hpp"
#include "plan/plan.hpp"
#include "reduce/kernels.hpp"

namespace sharp {

// What all the chunks of one collective have in common.
struct Job {
  Channel* channel;
  Pool<ScratchBuffer>* scratch;
  const Plan* plan;
  Kernel kernel;
  const std::byte* input;
  std::byte* output;
  std::size_t element_size;
  std::size_t section_size;  // Bytes in the call's `count` elements.
  bool floating;
  bool is_in_place;  // The input and the output share memory.
  bool is_streamed;  // The last write to each part of the output goes past the caches.
};

// Runs a plan over one chunk, as far as it goes without blocking, and goes on from there later.
class ChunkRunner {
 public:
  // The chunk is `count` elements, from `first`.
  void begin(const Job& job, FlowIndex index, std::size_t first, std::size_t count);
  // After begin(), for those of the plan that a Sprint has made.
  void skip_sends(std::uint32_t count) { sends_to_skip_ = count; }

  // Whether the chunk is finished. After a throw, only cancel() may follow.
  bool run();

  void cancel();
  // After cancel(): whether nothing can touch the caller's buffers any more.
  bool drain();

  // A member that the chunk is waiting for, if it can tell.
  std::optional<Rank> first_awaited() const;
  // Adds all those without which it cannot go on.
  void find_awaited(std::vector<Rank>& ranks) const;
  void detach_borrowed();

 private:
  struct Receive {
    enum class State : std::uint8_t { eager, to_expose, to_announce, exposed, arrived };

    State state;
    bool borrowed;
    bool is_streamed;
    Rank from;
    std::size_t size;
    std::byte* target;       // Null for data that stays in `message`.
    ScratchBuffer* scratch;  // Holds `target`, for borrowed data that is not eager.
    Completion completion;
    ClearToSend cts;
    Message message;
    Span record;
  };

  bool blocked();
  bool open(const Step& step);
  bool open_bulk(Receive& receive);
  bool send(const Step& step);
  bool may_lend(const Step& step) const;
  bool send_in_place(const Step& step, Rank to, Bytes data);
  bool await_loans();
  bool put(Rank to, Bytes data);
  bool wait();
  bool has_arrived(Receive& receive);
  void reduce(const Step& step);
  bool reduce_into_reply(std::byte* target, std::span<const std::byte*> operands);
  void reduce_streaming(std::byte* target, std::span<const std::byte*> operands) const;
  void copy(const Step& step) const;
  static void write(std::byte* target, Bytes data, bool is_streamed);
  bool is_streamed(const Step& step) const;
  void let_go(Receive& receive) const;
  void let_go_of_work();

  // Of the current step's blocks.
  std::size_t elements() const;
  std::size_t size() const { return undivided_ ? chunk_size_ : elements() * job_->element_size; }
  std::size_t elements_before(std::uint32_t block) const;
  std::byte* address(Buffer buffer, std::uint32_t block) const;
  std::span<Receive> receives() { return {receives_.data(), receive_count_}; }

  const Job* job_ = nullptr;
  Cursor cursor_;
  FlowIndex index_ = 0;
  std::size_t chunk_offset_ = 0;  // In bytes, from the start of the vector or of a section.
  std::size_t chunk_size_ = 0;
  bool undivided_ = true;          // It is a single block, as short messages are.
  std::size_t per_block_ = 0;      // Elements.
  std::size_t longer_blocks_ = 0;  // The first so many have one more.
  ScratchBuffer* work_owner_ = nullptr;
  std::byte* work_ = nullptr;

  std::uint32_t receive_count_ = 0;  // Open in this round, or borrowed in the last.
  bool opening_ = false;             // The last of them is not yet fully open.
  std::uint32_t peers_served_ = 0;   // By the current send.
  std::optional<ClearToSend> cts_;   // For the next of its peers.
  std::uint32_t sends_to_skip_ = 0;
  Sends sends_;
  Sends references_;  // The round does not wait for them, but the chunk does.
  bool is_canceled_ = false;
  Invitations invitations_;
  std::array<Receive, kMaxFanIn> receives_;
};

}  // namespace sharp
