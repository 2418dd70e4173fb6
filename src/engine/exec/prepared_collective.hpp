#pragma once

#include <cstddef>
#include <optional>

#include "base/shared_pool.hpp"
#include "engine/exec/plan_cache.hpp"
#include "engine/proto/signature.hpp"
#include "lane/stable_memory.hpp"
#include "reduce/kernels.hpp"
#include "reduce/user_op.hpp"

namespace sharp {

class Offload;
struct PreparedCollective;

// A prepared collective and the buffers of one run.
struct Request {
  const PreparedCollective* call = nullptr;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool is_in_place = false;  // The input and the output share memory.
};

// All that follows from a collective's arguments on one rank of one group, except its buffers. It
// can be run any number of times while the group is open. Copies share the parts.
struct PreparedCollective : Arguments {
  using SharedParts = SharedPool<Parts>::Reference;

  PreparedCollective() = default;
  // The arguments must be valid. It cannot run until Group::choose_plan has been given it.
  PreparedCollective(const Arguments& call, Kernel builtin, Rank rank, Rank size);
  // For a collective that has_parts(). The call's count is worked out here.
  PreparedCollective(const Arguments& call, Kernel builtin, SharedParts shared);
  // `group` is the group's identity. Only an alltoall or an alltoallv has another plan if it is to
  // run `in_place`.
  void choose_plan(const PlanCache& plans, std::uint64_t group, bool in_place);

  // Empty if the buffers overlap in any way other than in place. In place, the smaller buffer is
  // the rank's own section of the larger. The caller may point at that section, or give one pointer
  // twice, which for reduce_scatter puts the result at the start, as MPI does. One with parts is in
  // place only if it was prepared so, and then has one pointer twice.
  std::optional<Request> bind(const void* input, void* output) const;

  // For one without parts.
  bool are_apart(const void* input, const void* output) const {
    const std::uintptr_t ahead = distance(input, output);
    return ahead >= input_size && -ahead >= output_size && ahead != 0;
  }

  // Of the chunk that ends so many bytes into a section. The first is 0.
  std::size_t chunk_number(std::size_t end) const {
    return (end / element_size - std::min(first_chunk, length) + chunk - 1) / chunk;
  }

  // Applies the kernel or the user op to operands of `size` bytes.
  void reduce(std::byte* out, std::span<const std::byte* const> in, std::size_t size,
              Pool<ScratchBuffer>& scratch, StableMemory& stable) const;

  Kernel kernel = nullptr;
  const PlanCache::Entry* chosen = nullptr;
  Signature signature;
  std::size_t element_size = 1;  // Chunks are cut between these. Parts that are only moved have 1.
  std::size_t section_size = 0;  // Bytes in `count` elements, or in the longest part.
  std::size_t input_size = 0;    // 0 for a buffer that this rank does not use.
  std::size_t output_size = 0;
  std::size_t own_offset = 0;  // Of the smaller buffer in the larger, in place.
  bool is_short = false;       // It takes the fast path: one chunk, and only short eager messages.
  bool is_short_and_plain = false;  // It has no parts and no user op, and is no scan.
  // It is also within a host, has no work buffer, and this rank has one partner at a time. That is
  // so for pairs, for recursive doubling, and for the leaves of any tree.
  bool runs_straight = false;
  bool may_stream = false;  // Out of place, its output is written past the caches.
  bool may_stream_in_place = false;
  // Its long messages are copied by the kernel, from one rank's buffer to the other's.
  bool is_single_copy = false;
  bool is_floating = false;
  bool no_wait = false;  // For its record: the caller goes on while it runs.

  // In elements: a section, the first chunk's slice of it, and each later chunk's.
  std::size_t length = 0;
  std::size_t first_chunk = 0;
  std::size_t chunk = 0;
  std::size_t frame_size = 0;        // If the first chunk goes in frames.
  std::uint32_t stripes = 1;         // Of the later chunks: see StripedCut.
  const Plan* later_plan = nullptr;  // In either case, the plan of the later chunks.
  Offload* offload = nullptr;        // The group's, if aggregators may share in this rank's plan.
  UserOp user_op;

 private:
  // Modulo the size of the address space.
  static std::uintptr_t distance(const void* from, const void* to) {
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  }

  std::optional<Request> bind_parts(const void* input, void* output) const;
  void choose_streaming(std::size_t result_size, std::size_t threshold);
  bool suits_single_copy(const Shape& shape) const;
  void cut_for_single_copy(const Shape& shape);
  void cut_in_stripes(const PlanCache& plans, std::size_t transfer);
  void cut_parts(const PlanCache& plans, bool in_place);

  SharedParts shared_parts_;
};

// A frame starts with the size of its whole part.
using FrameHead = std::uint64_t;

}  // namespace sharp
