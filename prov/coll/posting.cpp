// How a collective reaches the engine: it is prepared, bound to its buffers, and submitted.

#include "prov/coll/coll_addr.hpp"
#include "prov/coll/collective_endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

// Returns whether they ask for a call in place.
bool read_prepare_flags(std::uint64_t flags, const char* call) {
  if (const std::uint64_t unknown = flags & ~(SHARP_IN_PLACE | SHARP_NO_WAIT); unknown != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", call, unknown);
  }
  return (flags & SHARP_IN_PLACE) != 0;
}

// The usual case, which needs no other check of the buffers.
bool is_plainly_apart(const sharp_prepared& prepared, const void* input, const void* output) {
  return prepared.has_two_runs && input != nullptr && output != nullptr &&
         prepared.call.are_apart(input, output);
}

}  // namespace

PreparedCollective CollectiveEndpoint::check_and_plan(const Multicast& multicast,
                                                      const CollectiveCall& call, bool in_place) {
  const Rank root = has_root(call.collective) ? multicast.rank_of(call.root, call.name()) : 0;
  PreparedCollective prepared = check_call(call, multicast.group->rank(),
                                           static_cast<Rank>(multicast.addresses.size()), root);
  multicast.group->choose_plan(prepared, in_place);
  return prepared;
}

ssize_t CollectiveEndpoint::submit(const CollectiveCall& call) {
  const Multicast& multicast = joined(call.coll_addr, call.name());
  const PreparedCollective prepared = check_and_plan(multicast, call, call.input == call.output);
  const Request request = bind_buffers(prepared, call.input, call.output);
  const bool reports_success = reports_every_success_ || (call.flags & FI_COMPLETION) != 0;
  return engine_.submit(*multicast.group, request, call.context, reports_success) ? 0 : -FI_EAGAIN;
}

int CollectiveEndpoint::run(const CollectiveCall& call) {
  const Multicast& multicast = joined(call.coll_addr, call.name());
  const PreparedCollective prepared = check_and_plan(multicast, call, call.input == call.output);
  return start(*multicast.group, bind_buffers(prepared, call.input, call.output), call.context, 0);
}

sharp_prepared& CollectiveEndpoint::prepare(const CollectiveCall& call, std::uint64_t flags) {
  const bool in_place = read_prepare_flags(flags, "sharp_ops_ep.prepare");
  PreparedCollective prepared = check_and_plan(joined(call.coll_addr, call.name()), call, in_place);
  prepared.no_wait = (flags & SHARP_NO_WAIT) != 0;
  return prepared_.take() = {this, call.coll_addr, flags, !in_place, prepared};
}

sharp_prepared& CollectiveEndpoint::prepare(const sharp_collective& call, std::uint64_t flags) {
  constexpr const char* kCall = "sharp_ops_ep.prepare_collective";
  const bool in_place = read_prepare_flags(flags, kCall);
  if (call.size < sizeof call) {
    refuse(FI_EINVAL, "{}: size is {}, and must be sizeof(struct sharp_collective)", kCall,
           call.size);
  }
  const Group& group = *joined(call.coll_addr, kCall).group;
  PreparedCollective checked = check_collective(call, in_place, group.plans(), parts_);
  group.choose_plan(checked, in_place);
  checked.no_wait = (flags & SHARP_NO_WAIT) != 0;
  sharp_prepared& prepared = prepared_.take();
  prepared.owner = this;
  prepared.coll_addr = call.coll_addr;
  prepared.flags = flags;
  prepared.has_two_runs = !in_place && checked.parts == nullptr;
  prepared.call = std::move(checked);
  return prepared;
}

int CollectiveEndpoint::post(const sharp_prepared& prepared, const void* input, void* output,
                             void* context) {
  // Its group was open when it was prepared, and its place in the table has stayed.
  const Multicast* multicast =
      prepared.owner == this ? groups_[index_of(prepared.coll_addr)] : nullptr;
  if (multicast == nullptr || multicast->fi_addr != prepared.coll_addr) [[unlikely]] {
    multicast = &joined(prepared.coll_addr, "sharp_ops_ep.post");
  }
  Request request{&prepared.call, static_cast<const std::byte*>(input),
                  static_cast<std::byte*>(output)};
  if (!is_plainly_apart(prepared, input, output) && prepared.call.count > 0) {
    require_buffers(prepared.call, input, output);
    const std::optional<Request> bound = prepared.call.bind(input, output);
    const bool must_match = prepared.call.input_size > 0 && prepared.call.output_size > 0;
    if (!bound || (must_match && bound->is_in_place != ((prepared.flags & SHARP_IN_PLACE) != 0))) {
      return -FI_EADDRINUSE;
    }
    request = *bound;
  }
  return start(*multicast->group, request, context, prepared.flags);
}

void CollectiveEndpoint::release(sharp_prepared& prepared) {
  if (prepared.owner != this) {
    refuse(FI_EINVAL, "sharp_ops_ep.release: it is another endpoint's, or has been released");
  }
  engine_.enqueue_inline_call();  // Another thread's post may be using it.
  prepared.owner = nullptr;
  prepared.coll_addr = FI_ADDR_NOTAVAIL;
  prepared_.give_back(prepared);
}

int CollectiveEndpoint::start(Group& group, const Request& request, void* context,
                              std::uint64_t flags) {
  Waiter* waiter = (flags & SHARP_NO_WAIT) == 0 ? &spinner_ : nullptr;
  const Engine::Run result = engine_.run(group, request, context, waiter);
  if (result == Engine::Run::refused) return -FI_EAGAIN;
  return result == Engine::Run::finished ? 0 : SHARP_PENDING;
}

}  // namespace sharp::prov
