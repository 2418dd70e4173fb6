#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk_runner.hpp"

namespace sharp {

// Runs one collective. It cuts the vector into chunks and keeps up to kFlows of them moving, so
// that one is reduced while another is on the wire. Chunk i takes flow i % kFlows on every rank.
//
// The first chunk goes alone. Where each rank needs data from all, its end shows that all have
// arrived. So a group that waits for a late member ties up only one chunk's slots and buffers.
class Executor : NonMovable {
 public:
  // The request must stay where it is until the collective has ended.
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request);

  // Whether the collective is finished. Does a bounded amount of work: a chunk for each flow.
  bool run();

  // As in ChunkRunner.
  void cancel();
  bool drain();
  std::optional<Rank> first_awaited() const;
  std::vector<Rank> awaited() const;
  void detach_borrowed();

 private:
  bool is_busy(FlowIndex flow) const { return (busy_ >> flow & 1) != 0; }
  bool run_pipeline();
  void begin_chunk(FlowIndex flow, std::size_t first);

  Channel* channel_ = nullptr;
  Pool<ScratchBuffer>* scratch_ = nullptr;
  const Request* request_ = nullptr;
  std::uint32_t busy_ = 0;                   // A bit for each flow.
  std::array<std::size_t, kFlows> first_{};  // The first element of each one's chunk.
  std::array<ChunkRunner, kFlows> runners_;
};

}  // namespace sharp
