#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk.hpp"
#include "engine/exec/offload/offload.hpp"
#include "engine/proto/rendezvous.hpp"
#include "engine/proto/zero_copy.hpp"

namespace sharp {

// Runs a plan over one chunk, as far as it goes without blocking, and goes on from there later.
class ChunkRunner {
 public:
  // The chunk is `count` elements from `first`. The request must stay where it is until it has
  // ended.
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request, FlowIndex flow,
             std::size_t first, std::size_t count);

  // Whether the chunk is finished. After a throw, only cancel() may follow.
  bool run();

  void cancel();
  // After cancel(): whether nothing can touch the caller's buffers any more.
  bool drain();

  // A member that the chunk is waiting for, if it can tell.
  std::optional<Rank> first_awaited() const;
  // Adds all those without which it cannot go on.
  void find_awaited(std::vector<Rank>& ranks) const;
  // Gives the lanes their slots back, and keeps copies.
  void detach_borrowed();

 private:
  struct Receive {
    enum class State : std::uint8_t { eager, fetching, exposing, exposed, arrived };

    State state;
    bool borrowed;
    bool is_streamed;
    Rank from;
    std::size_t size;
    std::size_t announced;  // As in Chunk.
    std::byte* target;      // Null for data that stays in `message`.
    Message message{};
    Span record;
    // For rendezvous only, and idle between uses. `scratch` holds the target of a borrow.
    ScratchBuffer* scratch = nullptr;
    RendezvousReceive rendezvous;
  };

  // The steps. Those that return bool return false to say "not yet".
  bool open(const Step& step);
  bool send(const Step& step);
  bool wait();
  void include(const Step& step);
  void reduce(const Step& step);
  void copy(const Step& step) const;
  bool offload(const Step& step);

  bool blocked();
  bool take(Receive& receive);
  static void fetch(Receive& receive);
  bool expose(Receive& receive);
  bool withdraw_targets();
  bool send_in_place(const Step& step, const FlowRef& to, Bytes data);
  bool reduce_into_peer(MutableBytes target, std::span<const std::byte*> operands);
  void reduce_streaming(MutableBytes target, std::span<const std::byte*> operands) const;
  bool is_streamed(const Step& step) const;
  void release(Receive& receive) const;
  void release_work();

  // What the current step reads, and what it writes.
  Place source() const { return cursor_.step().source(cursor_.blocks()); }
  Place destination() const { return cursor_.step().destination(cursor_.blocks()); }
  FlowRef flow_of(const Receive& receive) const {
    return channel_->routes.find(receive.from, flow_, receive.size);
  }
  const PreparedCollective& call() const { return *request_->call; }
  const Plan& plan() const { return chunk_.plan(); }
  std::span<Receive> receives() { return {receives_.data(), receive_count_}; }

  Channel* channel_ = nullptr;
  Pool<ScratchBuffer>* scratch_ = nullptr;
  const Request* request_ = nullptr;
  Chunk chunk_;
  Cursor cursor_;
  Cursor at_offload_;
  ScratchBuffer* work_owner_ = nullptr;
  std::uint32_t receive_count_ = 0;  // Open in this round, or borrowed in the last.
  std::uint32_t peers_served_ = 0;   // By the current send.
  Sends sends_;
  FlowIndex flow_ = 0;
  bool is_canceled_ = false;
  RendezvousSend rendezvous_;
  ZeroCopy zero_copy_;

  std::array<Receive, kMaxFanIn> receives_;
};

}  // namespace sharp
