#include "prov/endpoint/owner_endpoint.hpp"

#include <cstring>
#include <utility>

#include "prov/coll/collective_table.hpp"
#include "prov/endpoint/extension.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

[[gnu::flatten]] ssize_t submit_collective(fid_ep* handle, const CollectiveCall& call) noexcept {
  return guarded([&] {
    auto& endpoint = object_of<OwnerEndpoint>(handle);
    const std::scoped_lock lock(endpoint.mutex());
    return endpoint.submit(call);
  });
}

}  // namespace

OwnerEndpoint::OwnerEndpoint(std::shared_ptr<DomainLock> lock, ProgressThread* thread,
                             const TraceOptions& trace, std::uint64_t caps, void* context)
    : thread_(thread), lock_(std::move(lock)), caps_(caps), tracer_(platform(), trace) {
  fid = {FI_CLASS_EP, context, fid_ops<OwnerEndpoint>()};
  collective = table_instance<CollectiveTable<submit_collective>::make>();
}

int OwnerEndpoint::close_handle(::fid* handle) {
  auto& endpoint = object_of<OwnerEndpoint>(handle);
  const std::shared_ptr<DomainLock> outliving = endpoint.lock_;
  const std::scoped_lock lock(*outliving);
  endpoint.announce_closing();
  if (endpoint.peer_) endpoint.peer_->engine().close_lanes();
  delete &endpoint;
  return 0;
}

int OwnerEndpoint::open_ops(::fid* /*endpoint*/, const char* name, std::uint64_t flags,
                            void** table, void* /*context*/) {
  if (name == nullptr || std::strcmp(name, SHARP_OPS_EP) != 0) return -FI_ENOSYS;
  if (flags != 0) refuse(FI_EBADFLAGS, "fi_open_ops: flags must be 0");
  require_argument(table, "fi_open_ops", "ops");
  *table = extension_ops();
  return 0;
}

void OwnerEndpoint::record_opening(std::string_view description, std::uint64_t name) {
  const TextId text = tracer_.text(description);
  record_ = tracer_.begin(SHARP_TRACE_ENDPOINT, tracer_.now(), [&](Record& record) {
    record.text = text;
    record.as.endpoint = {name, caps_};
  });
}

ssize_t OwnerEndpoint::submit(const CollectiveCall& call) {
  const ssize_t result = collectives(call.name()).submit(call);
  leave_to_thread(call.count);
  return result;
}

int OwnerEndpoint::run(const CollectiveCall& call) {
  const int result = collectives(call.name()).run(call);
  if (result != 0) leave_to_thread(call.count);
  return result;
}

int OwnerEndpoint::post(const sharp_prepared& prepared, const void* input, void* output,
                        void* context) {
  const int result = collectives("sharp_ops_ep.post").post(prepared, input, output, context);
  if (result != 0) leave_to_thread(prepared.call.count);
  return result;
}

void OwnerEndpoint::leave_to_thread(std::size_t count) const {
  constexpr std::size_t kLong = 32768;  // Elements. Their work dwarfs waking a thread.
  if (thread_ == nullptr || !peer_->engine().has_work()) return;
  thread_->wake();
  if (count >= kLong) thread_->hand_over();
}

bool OwnerEndpoint::is_overdue() {
  const std::uint64_t clock = platform().coarse_clock();
  return std::exchange(clock_, clock) != clock;
}

Polled OwnerEndpoint::advance_collectives(bool overdue, bool has_moved) {
  const Activity activity = peer_->engine().progress(overdue);
  waiting_ = activity == Activity::waiting;
  if (waiting_ && !has_moved) {
    return {.should_yield = peer_->backoff().should_yield(), .is_waiting = true};
  }
  peer_->backoff().reset();
  return {.moved = has_moved || activity == Activity::moved};
}

void OwnerEndpoint::refuse_collective(const char* call) const {
  if (!has_collectives()) {
    refuse(FI_EOPNOTSUPP, "{}: the endpoint was opened without FI_COLLECTIVE", call);
  }
  refuse(FI_EOPBADSTATE, "{}: call fi_enable first", call);
}

}  // namespace sharp::prov
