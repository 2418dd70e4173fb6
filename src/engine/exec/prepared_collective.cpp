#include "engine/exec/prepared_collective.hpp"

namespace sharp {

PreparedCollective::PreparedCollective(const Arguments& call, Kernel reduce, Rank rank, Rank size)
    : Arguments(call),
      kernel(reduce),
      element_size(info(call.type).size),
      section_size(call.bytes()),
      is_floating(info(call.type).floating) {
  const Sections sections = sections_of(collective, size, rank == root);
  input_size = sections.input * section_size;
  output_size = sections.output * section_size;
  own_offset = sections.input == sections.output ? 0 : rank * section_size;
}

void PreparedCollective::choose_plan(const PlanCache& plans, std::uint64_t group, bool in_place) {
  chosen = &plans.find(*this, in_place && collective == Collective::alltoall);
  signature = Signature(*this, group);
  const Layout& layout = chosen->plan.layout;
  is_short = chosen->short_plan && layout.widest * section_size <= plans.short_limit();
  if (is_short) return;
  chunk = section_size <= plans.transfer_size() && !layout.sectioned
              ? count
              : layout.chunk_elements(plans.transfer_size(), element_size);
  may_stream = (layout.sectioned ? layout.blocks : 1) * section_size >= plans.streaming_threshold();
}

std::optional<Request> PreparedCollective::bind(const void* input, void* output) const {
  Request request{this, static_cast<const std::byte*>(input), static_cast<std::byte*>(output),
                  input == output};
  if (input_size == 0 || output_size == 0) return request;
  const std::uintptr_t ahead =
      reinterpret_cast<std::uintptr_t>(output) - reinterpret_cast<std::uintptr_t>(input);
  if (ahead >= input_size && -ahead >= output_size) return request;

  const bool output_is_larger = output_size > input_size;
  if (input == output) {
    if (output_is_larger) request.input += own_offset;
    if (collective == Collective::scatter) request.output += own_offset;
  } else if ((output_is_larger ? -ahead : ahead) != own_offset) {
    return std::nullopt;
  }
  request.is_in_place = true;
  return request;
}

}  // namespace sharp
