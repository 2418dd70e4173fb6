#include "prov/endpoint/extension.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "prov/endpoint/findings.hpp"
#include "prov/endpoint/owner_endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

OwnerEndpoint& endpoint_of(fid_ep* handle, const char* call) {
  if (handle == nullptr || !is_a<OwnerEndpoint>(&handle->fid)) {
    refuse(FI_EINVAL, "{}: ep is not an endpoint of sharp", call);
  }
  return object_of<OwnerEndpoint>(handle);
}

LaneKind lane_named(const char* lane, const char* call) {
  require_argument(lane, call, "lane");
  const std::optional<LaneKind> kind = find_lane(lane);
  if (!kind) refuse(FI_EINVAL, "{}: there is no lane \"{}\"", call, lane);
  return *kind;
}

// Calls `read` with the group, and with a call of that many bytes.
template <class Read>
int ask_about_call(const char* what, fid_ep* handle, fi_addr_t coll_addr, int coll,
                   std::size_t bytes, Read read) {
  OwnerEndpoint& endpoint = endpoint_of(handle, what);
  const std::optional<Collective> collective = collective_numbered(coll);
  if (!collective) return -FI_EOPNOTSUPP;

  const std::scoped_lock lock(endpoint.mutex());
  // A narrow float, so that every size is a whole number of them.
  read(*endpoint.collectives(what).joined(coll_addr, what).group,
       Arguments{.collective = *collective, .type = DataType::float8_e4m3, .count = bytes});
  return 0;
}

int get_choice(fid_ep* handle, fi_addr_t coll_addr, int coll, std::size_t bytes,
               sharp_choice* choice) {
  constexpr const char* kCall = "sharp_ops_ep.choice";
  require_argument(choice, kCall, "choice");
  return ask_about_call(kCall, handle, coll_addr, coll, bytes,
                        [&](const Group& group, const Arguments& call) {
                          *choice = {group.plans().choose(call).name, name(group.lanes().local),
                                     name(group.lanes().remote)};
                        });
}

int get_estimate(fid_ep* handle, fi_addr_t coll_addr, int coll, std::size_t bytes,
                 std::uint64_t* ns) {
  constexpr const char* kCall = "sharp_ops_ep.estimate";
  require_argument(ns, kCall, "ns");
  return ask_about_call(kCall, handle, coll_addr, coll, bytes,
                        [&](const Group& group, const Arguments& call) {
                          *ns = group.plans().estimate(call) / 1000;
                        });
}

int get_traffic(fid_ep* handle, const char* lane, sharp_traffic* traffic) {
  constexpr const char* kCall = "sharp_ops_ep.traffic";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(traffic, kCall, "traffic");
  const LaneKind kind = lane_named(lane, kCall);

  const std::scoped_lock lock(endpoint.mutex());
  const Lanes& lanes = endpoint.collectives(kCall).engine().lanes();
  const Traffic sent = lanes.traffic(kind, Direction::send);
  const Traffic received = lanes.traffic(kind, Direction::receive);
  *traffic = {sent.transfers, sent.bytes, received.transfers, received.bytes};
  return 0;
}

int get_lane_state(fid_ep* handle, const char* lane, sharp_lane_state* state) {
  constexpr const char* kCall = "sharp_ops_ep.lane_state";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(state, kCall, "state");
  const LaneKind kind = lane_named(lane, kCall);

  const std::scoped_lock lock(endpoint.mutex());
  const Lanes& lanes = endpoint.collectives(kCall).engine().lanes();
  const bool is_on = lanes.find(kind) != nullptr;
  const LaneCounters counts = is_on ? lanes[kind].counters() : LaneCounters{};
  *state = {is_on ? nullptr : lanes.why_off(kind).c_str(),
            counts.connections,
            counts.evictions,
            counts.failures,
            counts.registrations,
            counts.copied_bytes};
  return 0;
}

int subscribe(fid_ep* handle, sharp_trace_callback callback, void* context) {
  constexpr const char* kCall = "sharp_ops_ep.subscribe";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(callback, kCall, "callback");
  const std::scoped_lock lock(endpoint.mutex());
  endpoint.tracer().subscribe(callback, context);
  return 0;
}

int unsubscribe(fid_ep* handle, sharp_trace_callback callback, void* context) {
  constexpr const char* kCall = "sharp_ops_ep.unsubscribe";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  const std::scoped_lock lock(endpoint.mutex());
  if (!endpoint.tracer().unsubscribe(callback, context)) {
    refuse(FI_ENOENT, "{}: this callback and context have not subscribed", kCall);
  }
  return 0;
}

int get_join_rounds(fid_ep* handle, fi_addr_t coll_addr, std::size_t* rounds) {
  constexpr const char* kCall = "sharp_ops_ep.join_rounds";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(rounds, kCall, "rounds");
  const std::scoped_lock lock(endpoint.mutex());
  *rounds = endpoint.collectives(kCall).joined(coll_addr, kCall).group->join_rounds();
  return 0;
}

[[gnu::flatten]] int run_collective(fid_ep* handle, const sharp_call* call) noexcept {
  return guarded([&] {
    constexpr const char* kCall = "sharp_ops_ep.run";
    OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
    require_argument(call, kCall, "call");
    const std::scoped_lock lock(endpoint.mutex());
    return endpoint.run(call_of(*call));
  });
}

[[gnu::flatten]] int prepare(fid_ep* handle, const sharp_call* call, std::uint64_t flags,
                             sharp_prepared** prepared) {
  constexpr const char* kCall = "sharp_ops_ep.prepare";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(call, kCall, "call");
  require_argument(prepared, kCall, "prepared");
  const std::scoped_lock lock(endpoint.mutex());
  *prepared = &endpoint.collectives(kCall).prepare(call_of(*call), flags);
  return 0;
}

[[gnu::flatten]] int prepare_collective(fid_ep* handle, const sharp_collective* collective,
                                        std::uint64_t flags, sharp_prepared** prepared) {
  constexpr const char* kCall = "sharp_ops_ep.prepare_collective";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(collective, kCall, "collective");
  require_argument(prepared, kCall, "prepared");
  const std::scoped_lock lock(endpoint.mutex());
  *prepared = &endpoint.collectives(kCall).prepare(*collective, flags);
  return 0;
}

[[gnu::flatten]] int post(fid_ep* handle, const sharp_prepared* prepared, const void* input,
                          void* output, void* context) noexcept {
  return guarded([&] {
    constexpr const char* kCall = "sharp_ops_ep.post";
    OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
    require_argument(prepared, kCall, "prepared");
    const std::scoped_lock lock(endpoint.mutex());
    return endpoint.post(*prepared, input, output, context);
  });
}

int release(fid_ep* handle, sharp_prepared* prepared) {
  constexpr const char* kCall = "sharp_ops_ep.release";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  const std::scoped_lock lock(endpoint.mutex());
  if (prepared != nullptr) endpoint.collectives(kCall).release(*prepared);
  return 0;
}

int make_subgroup(fid_ep* handle, fi_addr_t parent, const std::size_t* ranks, std::size_t count,
                  std::uint64_t key, fid_mc** mc) {
  constexpr const char* kCall = "sharp_ops_ep.subgroup";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(mc, kCall, "mc");
  const std::scoped_lock lock(endpoint.mutex());
  *mc = &endpoint.collectives(kCall).make_subgroup(parent, ranks, count, key);
  return 0;
}

template <Contents Which>
int allocate_buffer(fid_ep* handle, std::size_t size, void** buffer) {
  constexpr const char* kCall = "sharp_ops_ep.alloc";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(buffer, kCall, "buf");
  const std::scoped_lock lock(endpoint.mutex());
  const Lanes& lanes = endpoint.collectives(kCall).engine().lanes();
  if (lanes.find(LaneKind::shm) == nullptr) {
    throw Declined(FI_EOPNOTSUPP, "{}: the shm lane is off: {}", kCall,
                   lanes.why_off(LaneKind::shm));
  }
  try {
    *buffer = lanes[LaneKind::shm].shared_memory()->allocate(size, Which);
  } catch (const Error& error) {  // No warning, since ordinary memory serves too.
    throw Declined(fabric_code(error.status()), "{}: {}", kCall, error.what());
  }
  return 0;
}

int free_buffer(fid_ep* handle, void* buffer) {
  constexpr const char* kCall = "sharp_ops_ep.free";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  const std::scoped_lock lock(endpoint.mutex());
  Lane* lane = endpoint.collectives(kCall).engine().lanes().find(LaneKind::shm);
  if (buffer != nullptr && (lane == nullptr || !lane->shared_memory()->free(buffer))) {
    refuse(FI_EINVAL, "{}: {} is not a buffer that this endpoint has allocated", kCall, buffer);
  }
  return 0;
}

const char* name_algorithm(int coll, std::size_t index) noexcept {
  const std::optional<Collective> collective = collective_numbered(coll);
  if (!collective) return nullptr;
  const std::span<const Algorithm> all = algorithms(*collective);
  return index < all.size() ? all[index].name : nullptr;
}

int trace_mpi(fid_ep* handle) {
  OwnerEndpoint& endpoint = endpoint_of(handle, "sharp_ops_ep.trace_mpi");
  const std::scoped_lock lock(endpoint.mutex());
  return endpoint.tracer().trace_mpi() ? 0 : -FI_ENODATA;
}

int begin_mpi(fid_ep* handle, const char* name, const char* peers, const sharp_trace_mpi* call,
              Record** record) {
  constexpr const char* kCall = "sharp_ops_ep.begin_mpi";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(name, kCall, "name");
  require_argument(peers, kCall, "peers");
  require_argument(call, kCall, "call");
  require_argument(record, kCall, "record");
  const std::scoped_lock lock(endpoint.mutex());
  *record = &endpoint.tracer().begin_mpi(name, peers, *call);
  return 0;
}

int end_mpi(fid_ep* handle, Record* record, int has_failed) {
  constexpr const char* kCall = "sharp_ops_ep.end_mpi";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(record, kCall, "record");
  const std::scoped_lock lock(endpoint.mutex());
  endpoint.tracer().end_mpi(*record, has_failed != 0);
  return 0;
}

int number_members(fid_ep* handle, fi_addr_t coll_addr, const std::size_t* job_ranks,
                   std::size_t job_size) {
  constexpr const char* kCall = "sharp_ops_ep.number_members";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(job_ranks, kCall, "job_ranks");
  const std::scoped_lock lock(endpoint.mutex());
  Group& group = *endpoint.collectives(kCall).joined(coll_addr, kCall).group;
  const std::span ranks(job_ranks, group.size());
  if (job_size > INT32_MAX || std::ranges::max(ranks) >= job_size) {
    refuse(FI_EINVAL, "{}: {} is not a rank in a job of {}", kCall, std::ranges::max(ranks),
           job_size);
  }
  group.number_members(ranks);
  endpoint.tracer().note_rank(static_cast<Rank>(ranks[group.rank()]), static_cast<Rank>(job_size));
  return 0;
}

int probe(fid_ep* handle, fi_addr_t coll_addr) {
  constexpr const char* kCall = "sharp_ops_ep.probe";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  const std::scoped_lock lock(endpoint.mutex());
  CollectiveEndpoint& peer = endpoint.collectives(kCall);
  return peer.engine().probe(*peer.joined(coll_addr, kCall).group) ? 1 : 0;
}

int diagnose(fid_ep* handle, fi_addr_t coll_addr, std::uint64_t flags, char* text,
             std::size_t size) {
  constexpr const char* kCall = "sharp_ops_ep.diagnose";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  if (size > 0) require_argument(text, kCall, "text");
  if ((flags & ~SHARP_TIME_OUT) != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", kCall, flags & ~SHARP_TIME_OUT);
  }
  const std::scoped_lock lock(endpoint.mutex());
  CollectiveEndpoint& peer = endpoint.collectives(kCall);
  const std::optional<std::string> diagnosis =
      peer.engine().diagnose(*peer.joined(coll_addr, kCall).group, flags != 0);
  if (!diagnosis) return -FI_ENOENT;
  if (size > 0) text[diagnosis->copy(text, size - 1)] = '\0';
  return 0;
}

int describe_endpoint(fid_ep* handle, sharp_finding_callback callback, void* context) {
  constexpr const char* kCall = "sharp_ops_ep.describe";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(callback, kCall, "callback");
  for (const Finding& each : findings_of(endpoint, kCall)) {
    const sharp_finding finding{each.topic.c_str(), each.value.c_str(), each.why.c_str()};
    callback(&finding, context);
  }
  return 0;
}

int get_link(fid_ep* handle, fi_addr_t coll_addr, sharp_link* link) {
  constexpr const char* kCall = "sharp_ops_ep.link";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(link, kCall, "link");
  const std::scoped_lock lock(endpoint.mutex());
  const Group& group = *endpoint.collectives(kCall).joined(coll_addr, kCall).group;
  const TransferCosts& costs = group.plans().shape().remote_costs();
  link->bits_per_second = 8'000'000'000'000 / costs.byte_ps;
  link->latency_ns = costs.latency_ns;
  return 0;
}

int get_aggregation(fid_ep* handle, sharp_aggregation* aggregation) {
  constexpr const char* kCall = "sharp_ops_ep.aggregation";
  OwnerEndpoint& endpoint = endpoint_of(handle, kCall);
  require_argument(aggregation, kCall, "aggregation");
  const std::scoped_lock lock(endpoint.mutex());
  const AggregationCounters counts = endpoint.collectives(kCall).engine().aggregation_counters();
  *aggregation = {.exchanged_bytes = counts.exchanged_bytes,
                  .offloaded_bytes = counts.offloaded_bytes,
                  .verbs_bytes = counts.verbs_bytes,
                  .unaided_ns = counts.unaided_ps / 1000,
                  .aided_ns = counts.aided_ps / 1000,
                  .listed = counts.listed,
                  .in_use = counts.in_use};
  return 0;
}

}  // namespace

sharp_ops_ep* extension_ops() {
  static constinit sharp_ops_ep table{sizeof(sharp_ops_ep),
                                      Function<get_choice>::call,
                                      Function<get_traffic>::call,
                                      Function<get_lane_state>::call,
                                      Function<subscribe>::call,
                                      Function<unsubscribe>::call,
                                      Function<get_join_rounds>::call,
                                      run_collective,
                                      Function<allocate_buffer<Contents::zeros>>::call,
                                      Function<free_buffer>::call,
                                      name_algorithm,
                                      Function<allocate_buffer<Contents::any>>::call,
                                      Function<prepare>::call,
                                      post,
                                      Function<release>::call,
                                      Function<prepare_collective>::call,
                                      Function<make_subgroup>::call,
                                      Function<trace_mpi>::call,
                                      Function<begin_mpi>::call,
                                      Function<end_mpi>::call,
                                      Function<number_members>::call,
                                      Function<probe>::call,
                                      Function<diagnose>::call,
                                      Function<describe_endpoint>::call,
                                      Function<get_link>::call,
                                      Function<get_estimate>::call,
                                      Function<get_aggregation>::call};
  return &table;
}

}  // namespace sharp::prov
