#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk_runner.hpp"
#include "engine/proto/request.hpp"

namespace sharp {

// Runs one collective: cuts the vector into chunks and keeps up to kFlows of them moving, so that
// one is reduced while another is on the wire. Chunk i goes on stream i % kFlows on every rank.
//
// The first chunk goes alone. Where each rank needs data from all, its end shows that all have
// arrived, so a group that waits for a late one ties up a single chunk's worth of slots and
// buffers.
class Executor : NonMovable {
 public:
  // `transfer_size` bounds each message. A Sprint may have made the first sends.
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request,
             const Plan& plan, std::size_t transfer_size, std::size_t streaming_threshold,
             std::uint32_t sends_made);

  // Whether the collective is finished. Does a bounded amount of work: a chunk for each stream.
  bool run();

  // As in ChunkRunner.
  void cancel();
  bool drain();
  std::optional<Rank> first_awaited() const;
  std::vector<Rank> awaited() const;
  void detach_borrowed();

 private:
  bool is_busy(FlowIndex stream) const { return (busy_ >> stream & 1) != 0; }
  bool run_pipeline();
  void begin_chunk(FlowIndex stream, std::size_t first);

  Job job_{};
  std::size_t count_ = 0;
  std::size_t chunk_ = 0;                    // Elements.
  std::uint32_t busy_ = 0;                   // A bit for each stream.
  std::array<std::size_t, kFlows> first_{};  // The first element of each one's chunk.
  std::array<ChunkRunner, kFlows> streams_;
};

}  // namespace sharp
