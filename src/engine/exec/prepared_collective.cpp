#include "engine/exec/prepared_collective.hpp"

#include <algorithm>
#include <utility>

#include "plan/striped_cut.hpp"
#include "reduce/float_environment.hpp"

namespace sharp {

PreparedCollective::PreparedCollective(const Arguments& call, Kernel builtin, Rank rank, Rank size)
    : Arguments(call),
      kernel(builtin),
      element_size(call.element_bytes()),
      section_size(call.bytes()),
      is_floating(info(call.type).floating),
      length(call.count) {
  const Sections sections = sections_of(collective, size, rank == root);
  input_size = sections.input * section_size;
  output_size = sections.output * section_size;
  own_offset = sections.input == sections.output ? 0 : rank * section_size;
}

PreparedCollective::PreparedCollective(const Arguments& call, Kernel builtin, SharedParts shared)
    : Arguments(call),
      kernel(builtin),
      element_size(reduces(call.collective) ? call.element_bytes() : 1),
      section_size(std::max((*shared).input.longest(), (*shared).output.longest())),
      input_size((*shared).input.total()),
      output_size((*shared).output.total()),
      is_floating(info(call.type).floating),
      length(reduces(call.collective) ? section_size / element_size : section_size),
      shared_parts_(std::move(shared)) {
  count = std::max(input_size, output_size) / element_bytes();
  // If all know that there is nothing to move, it runs a barrier's plan, which has no parts.
  if (count > 0 || is_pairwise(collective)) parts = &*shared_parts_;
}

void PreparedCollective::choose_plan(const PlanCache& plans, std::uint64_t group, bool in_place) {
  in_place = in_place && with_equal_parts(collective) == Collective::alltoall;
  chosen = &plans.find(*this, in_place);
  signature = Signature(*this, group);
  if (parts != nullptr) return cut_parts(plans, in_place);
  const Layout& layout = chosen->plan.layout;
  is_short = chosen->short_plan && layout.widest * section_size <= plans.short_limit();
  is_short_and_plain = is_short && !is_user(op) && !is_scan(collective);
  runs_straight =
      is_short_and_plain && chosen->short_plan->is_pairwise && chosen->plan.work_blocks == 0;
  if (is_short) return;
  const std::size_t transfer = plans.transfer_size(*chosen->algorithm, section_size);
  first_chunk = chunk = section_size <= transfer && !layout.sectioned
                            ? count
                            : layout.chunk_elements(transfer, element_size);
  choose_streaming((layout.sectioned ? layout.blocks : 1) * section_size,
                   plans.streaming_threshold());
  if (chosen->algorithm->has_stripes) cut_in_stripes(plans, transfer);
  is_single_copy = suits_single_copy(plans.shape());
  if (is_single_copy && plans.shape().hosts() == 1) cut_for_single_copy(plans.shape());
}

// Output that replaces input is in the cache already. A broadcast, or a gather in place, fills
// memory that it has not read, but has no second buffer to crowd the cache.
void PreparedCollective::choose_streaming(std::size_t result_size, std::size_t threshold) {
  const bool replaces_input =
      reduces(collective) || with_equal_parts(collective) == Collective::alltoall;
  may_stream = result_size >= threshold;
  may_stream_in_place = !replaces_input && result_size / 2 >= threshold;
}

// An operand is reduced straight out of its slot, and one slot serves any number of readers. So
// neither would gain.
bool PreparedCollective::suits_single_copy(const Shape& shape) const {
  const bool has_many_readers =
      shape.size() > 2 && (collective == Collective::broadcast ||
                           with_equal_parts(collective) == Collective::allgather);
  return section_size >= shape.copying.single_copy_threshold && !reduces(collective) &&
         !has_many_readers && chosen->plan.layout.widest == 1;
}

// Each copy is a system call, so the chunks are long. But both ends can copy only while several are
// in flight, and the first goes alone.
[[gnu::noinline]] void PreparedCollective::cut_for_single_copy(const Shape& shape) {
  constexpr std::size_t kFirst = 4 * KiB;
  const std::size_t pairs = (section_size - 1) / (2 * shape.local_costs().max_transfer) + 1;
  first_chunk = kFirst / element_size;
  chunk = (count - first_chunk - 1) / (2 * pairs) + 1;
}

[[gnu::noinline]] void PreparedCollective::cut_in_stripes(const PlanCache& plans,
                                                          std::size_t transfer) {
  stripes = plans.stripes(*chosen, *this);
  if (stripes == 1) return;
  later_plan = &plans.find(*chosen->algorithm, 0, false, stripes).plan;
  const StripedCut cut(chosen->plan.layout, stripes, transfer, count, element_size);
  first_chunk = cut.first;
  chunk = cut.later;
}

// Both ends of a part must cut it alike, so only what they both know may go into a chunk's size.
[[gnu::noinline]] void PreparedCollective::cut_parts(const PlanCache& plans, bool in_place) {
  const std::size_t total = std::max(input_size, output_size);
  const std::uint32_t widest = chosen->plan.layout.widest;
  const std::size_t transfer = widest > 1 ? plans.transfer_size() : plans.shape().pipelined_size();
  std::size_t longest_message = section_size;
  if (is_pairwise(collective)) {
    // Every pair's first message is eager whatever its count, and is sent even if it is empty. So
    // it arrives, and shows whether the two agree, before either relies on that.
    first_chunk = plans.eager_limit();
    chunk = transfer;
    if (widest > 1) {
      frame_size = PlanCache::frame_size(collective);
      first_chunk = frame_size - sizeof(FrameHead);
      longest_message = widest * frame_size;
      later_plan = &plans.find(algorithms(collective).front(), root, in_place).plan;
    }
  } else {
    if (widest > 1) longest_message = total;
    chunk = longest_message <= transfer
                ? length
                : chosen->plan.layout.chunk_elements(transfer, element_size);
    // Short parts leave room in a bundle for more of the long ones.
    while (widest > 1 && chunk < length &&
           parts->by_rank().total_within(2 * chunk * element_size) <= transfer) {
      chunk *= 2;
    }
    // It was chosen for the mean part, but a block of the work buffer is as long as the longest.
    if (const Shape& shape = plans.shape();
        chosen->algorithm->relays_sections && reduces(collective) && shape.hosts() > 1) {
      const std::size_t most = Algorithm::kMostRelayedBytes / shape.size() / element_size;
      chunk = std::min(chunk, std::max<std::size_t>(most, 1));
    }
    first_chunk = chunk;
  }
  is_short = chosen->short_plan && length <= first_chunk && longest_message <= plans.short_limit();
  choose_streaming(total, plans.streaming_threshold());
  is_single_copy = suits_single_copy(plans.shape());
}

void PreparedCollective::reduce(std::byte* out, std::span<const std::byte* const> in,
                                std::size_t size, Pool<ScratchBuffer>& scratch,
                                StableMemory& stable) const {
  if (is_user(op)) {
    const MutableBytes room = scratch.next().reserve(UserOp::scratch_size(element_size), stable);
    return user_op.fold(out, in, size, element_size, room.data());
  }
  const DefaultFloatEnvironment environment(is_floating);
  kernel(out, in, size / element_size, nullptr);
}

[[gnu::noinline]] std::optional<Request> PreparedCollective::bind_parts(const void* input,
                                                                        void* output) const {
  Request request{this, static_cast<const std::byte*>(input), static_cast<std::byte*>(output)};
  if (input_size == 0 || output_size == 0) return request;
  request.is_in_place = parts->is_in_place;
  const auto ahead = static_cast<std::ptrdiff_t>(distance(output, input));
  if (request.is_in_place ? ahead != 0 : parts->output.overlaps(parts->input, ahead)) {
    return std::nullopt;
  }
  return request;
}

std::optional<Request> PreparedCollective::bind(const void* input, void* output) const {
  if (parts != nullptr) [[unlikely]] {
    return bind_parts(input, output);
  }
  Request request{this, static_cast<const std::byte*>(input), static_cast<std::byte*>(output),
                  input == output};
  if (input_size == 0 || output_size == 0 || are_apart(input, output)) return request;

  const bool output_is_larger = output_size > input_size;
  if (input == output) {
    if (output_is_larger) request.input += own_offset;
    if (collective == Collective::scatter) request.output += own_offset;
  } else if ((output_is_larger ? distance(output, input) : distance(input, output)) != own_offset) {
    return std::nullopt;
  }
  request.is_in_place = true;
  return request;
}

}  // namespace sharp
