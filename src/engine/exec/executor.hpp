#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk_runner.hpp"
#include "engine/exec/fast_path.hpp"

namespace sharp {

// Runs one collective. A short one takes the fast path. Any other is cut into chunks, up to kFlows
// of which are moving, so that one is reduced while another is on the wire. Chunk i takes flow i %
// kFlows on every rank.
//
// The first chunk goes alone. Where each rank needs data from all, its end shows that all have
// arrived. So a group that waits for a late member ties up only one chunk's slots and buffers.
class Executor : NonMovable {
 public:
  // The request must stay where it is until the collective has ended.
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request);
  // A short one may instead be told where its request has been copied to.
  void move_to(const Request& copy) {
    request_ = &copy;
    fast_path_.move_to(*copy.call);
  }

  // Whether the collective is finished. Does a bounded amount of work: a chunk for each flow.
  bool run(Waiter* waiter = nullptr);
  // begin() and run() in one: see FastPath.
  bool run_straight(Channel& channel, const Request& request, Waiter* waiter) {
    request_ = &request;
    return fast_path_.run_straight(channel, request, waiter);
  }
  const Request& request() const { return *request_; }

  // As in ChunkRunner.
  void cancel();
  bool drain();
  std::optional<Rank> first_awaited() const;
  std::vector<Rank> awaited() const;
  void detach_borrowed();

 private:
  bool is_short() const { return request_->call->is_short; }
  bool is_busy(FlowIndex flow) const { return (busy_ >> flow & 1) != 0; }
  void begin_general(Channel& channel, Pool<ScratchBuffer>& scratch);
  bool run_general(Waiter* waiter);
  bool run_pipeline();
  void begin_chunk(FlowIndex flow, std::size_t first);

  Channel* channel_ = nullptr;
  Pool<ScratchBuffer>* scratch_ = nullptr;
  const Request* request_ = nullptr;
  std::uint32_t busy_ = 0;                   // A bit for each flow.
  std::array<std::size_t, kFlows> first_{};  // The first element of each one's chunk.
  FastPath fast_path_;
  std::array<ChunkRunner, kFlows> runners_;
};

}  // namespace sharp
