#pragma once

#include <cstddef>
#include <optional>

#include "engine/exec/plan_cache.hpp"
#include "engine/proto/signature.hpp"
#include "reduce/kernels.hpp"

namespace sharp {

struct PreparedCollective;

// A prepared collective and the buffers of one run.
struct Request {
  const PreparedCollective* call = nullptr;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool is_in_place = false;  // The input and the output share memory.
};

// All that follows from a collective's arguments on one rank of one group, except its buffers. It
// can be run any number of times while the group is open, and owns nothing.
struct PreparedCollective : Arguments {
  PreparedCollective() = default;
  // The arguments must be valid. It cannot run until Group::choose_plan has been given it.
  PreparedCollective(const Arguments& call, Kernel reduce, Rank rank, Rank size);
  // `group` is the group's identity. Only an alltoall has another plan if it is to run `in_place`.
  void choose_plan(const PlanCache& plans, std::uint64_t group, bool in_place);

  // Empty if the buffers overlap in any way other than in place. In place, the smaller buffer is
  // the rank's own section of the larger. The caller may point at that section, or give one pointer
  // twice, which for reduce_scatter puts the result at the start, as MPI does.
  std::optional<Request> bind(const void* input, void* output) const;

  Kernel kernel = nullptr;
  const PlanCache::Entry* chosen = nullptr;
  Signature signature;
  std::size_t element_size = 1;
  std::size_t section_size = 0;  // Bytes in `count` elements.
  std::size_t input_size = 0;    // 0 for a buffer that this rank does not use.
  std::size_t output_size = 0;
  std::size_t own_offset = 0;  // Of the smaller buffer in the larger, in place.
  std::size_t chunk = 0;       // Elements.
  bool is_short = false;       // It takes the fast path: one chunk, and only short eager messages.
  bool may_stream = false;     // Unless in place, its output is written past the caches.
  bool is_floating = false;
  bool no_wait = false;  // For its record: the caller goes on while it runs.
};

}  // namespace sharp
