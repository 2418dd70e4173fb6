#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/prepared_collective.hpp"
#include "engine/exec/spinner.hpp"
#include "engine/proto/channel.hpp"

namespace sharp {

// Runs a collective that is PreparedCollective::is_short, in a fraction of a ChunkRunner's
// instructions. It sends the same messages through the same calls of the Channel, so members need
// not agree on using it, and it is matched, credited and traced like any other. Its calls are as in
// ChunkRunner.
class FastPath {
 public:
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request);
  void move_to(const PreparedCollective& copy) { call_ = &copy; }
  bool run(Waiter* waiter);  // Without one, it never waits.

  void cancel();
  bool drain() { return sends_.reset(); }
  std::optional<Rank> first_awaited() const;
  void find_awaited(std::vector<Rank>& ranks) const;
  void detach_borrowed();

 private:
  using Round = ShortPlan::Round;
  using Transfer = ShortPlan::Transfer;

  struct Receive {
    Message message{};
    Span record;
    bool is_awaited = false;
  };

  bool start(const Round& round, Waiter* waiter);
  bool wait(const Round& round, Waiter* waiter);
  void reduce(const Round& round);
  const Link* send(const Transfer& transfer, const Link* previous);
  bool wait_and_send(const Transfer& transfer, Waiter* waiter);
  bool wait_and_receive(const Transfer& transfer, Receive& open, Waiter& waiter);
  bool blocked() const;
  void prefetch_next_call() const;
  void release_work();

  std::size_t size_of(ShortPlan::Range range) const { return range.blocks.count * block_size_; }
  std::byte* address(ShortPlan::Range range) const {
    return buffers_[code(range.buffer)] + range.blocks.first * block_size_;
  }

  Channel* channel_ = nullptr;
  const PreparedCollective* call_ = nullptr;
  std::array<std::byte*, 3> buffers_{};  // By Buffer.
  std::size_t block_size_ = 0;
  Pool<ScratchBuffer>* scratch_ = nullptr;
  ScratchBuffer* work_ = nullptr;

  const Round* round_ = nullptr;
  const Round* end_ = nullptr;
  // If the round has blocked while it was starting, how many receives and sends it had started.
  std::uint32_t receives_posted_ = 0;
  std::uint32_t sends_posted_ = 0;
  bool is_posted_ = false;
  Sends sends_;
  std::array<Receive, kMaxFanIn> receives_;
};

}  // namespace sharp
