#include "lane/verbs/registry.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <optional>
#include <utility>

namespace sharp::verbs {
namespace {

// A fork can part a process from its pinned pages: see allocate_device_pages.
std::uint64_t forks_so_far() {
  static std::atomic<std::uint64_t> forks = 0;
  [[maybe_unused]] static const int installed = ::pthread_atfork(nullptr, [] { ++forks; }, nullptr);
  return forks;
}

std::string in_units(std::size_t bytes) {
  return bytes % MiB == 0 ? fmt::format("{} MiB", bytes / MiB) : fmt::format("{} KiB", bytes / KiB);
}

}  // namespace

Registry::Registry(const Rails& rails, StableMemory& stable, FindLog find_log,
                   std::size_t cache_bytes, LaneCounters& counters, Tracer& tracer)
    : rails_(&rails),
      stable_(&stable),
      find_log_(std::move(find_log)),
      counters_(&counters),
      tracer_(&tracer),
      cache_(cache_bytes),
      subscription_(stable, [this](AddressRange range) { cache_.erase_overlapping(range); }) {}

Lease Registry::in_place(Bytes memory, Role role) {
  const AddressRange range = AddressRange::of(memory);
  if (const std::uint64_t forks = forks_so_far(); std::exchange(forks_, forks) != forks) {
    cache_.clear();
  }
  if (cache_.has_watched()) forget_unmapped();
  if (Lease known = cache_.find(range, role)) return known;

  const std::optional<AddressRange> promised = stable_->find(range);
  if (!promised && (range.size() > cache_.capacity() || !watch(range))) return nullptr;
  cache_.make_room(promised ? 0 : range.size());
  try {
    Lease lease = register_range(promised && role == Role::source ? *promised : range, role);
    cache_.insert(lease, promised.has_value());
    return lease;
  } catch (const Error&) {
    return nullptr;
  }
}

// Once there is no log, it is not looked for again.
bool Registry::find_log() {
  if (!find_log_) return false;
  try {
    if (UnmapLog* log = find_log_()) {
      if (std::exchange(log_, log) == nullptr) log_place_ = log->end();
      return true;
    }
  } catch (const Error& error) {
    why_no_log_ = error.what();
  }
  find_log_ = nullptr;
  return false;
}

bool Registry::watch(AddressRange range) {
  if (!find_log_ || (log_ == nullptr && !find_log())) return false;
  if (!log_->watch(range)) {
    find_log();  // Either this memory cannot be watched, or the monitor has stopped working.
    return false;
  }
  forget_unmapped();  // Or an earlier unmap of this address would evict the new entry.
  return true;
}

void Registry::forget_unmapped() {
  log_->catch_up();
  log_->read(log_place_, [&](AddressRange unmapped) { cache_.erase_overlapping(unmapped); });
}

void Registry::describe(Findings& findings) {
  Finding cache{{}, "off", "FI_SHARP_VERBS_CACHE is 0"};
  if (cache_.capacity() > 0 && find_log()) {
    cache = log_->describe();
    cache.value = fmt::format("{}, up to {}", cache.value, in_units(cache_.capacity()));
  } else if (cache_.capacity() > 0) {
    cache.why = why_no_log_;
  }
  cache.topic = "registration cache";
  findings.push_back(std::move(cache));

  const std::size_t limit = resource_limit(RLIMIT_MEMLOCK);
  findings.push_back({"memlock limit", limit == SIZE_MAX ? "unlimited" : in_units(limit),
                      limit < cache_.capacity()
                          ? "without CAP_IPC_LOCK, buffers beyond it are copied (raise ulimit -l)"
                          : ""});
}

Lease Registry::staging(std::size_t size, Role role) {
  size = std::bit_ceil(std::max(size, 4 * KiB));
  for (const Lease& lease : staging_) {
    if (lease.use_count() == 1 && lease->role == role && lease->range.size() == size) return lease;
  }

  Mapping pages = allocate_device_pages(size);
  Lease lease;
  try {
    lease = register_range(AddressRange::of(bytes_in(pages)), role);
  } catch (const Error&) {  // What is pinned and idle may be what stands in the way.
    cache_.clear();
    std::erase_if(staging_, [](const Lease& idle) { return idle.use_count() == 1; });
    lease = register_range(AddressRange::of(bytes_in(pages)), role);
  }
  lease->pages = std::move(pages);
  return staging_.emplace_back(std::move(lease));
}

void Registry::revoke(const Lease& target) {
  cache_.erase(target);
  std::erase(staging_, target);
  for (Owned<ibv_mr>& mr : target->mrs) mr.reset();
  target->record.end(Status::canceled);
}

Lease Registry::register_range(AddressRange range, Role role) {
  const int access = role == Role::target ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
  const std::uint64_t began = tracer_->now();
  auto lease = std::make_shared<Registration>(Registration{range, role, nullptr, {}});
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    const Rail& on = (*rails_)[rail];
    lease->mrs[rail] = on.register_memory(reinterpret_cast<void*>(range.begin), range.size(),
                                          access | on.relaxed_ordering());
  }
  ++counters_->registrations;
  lease->record = tracer_->begin(SHARP_TRACE_REGISTRATION, began, [&](Record& record) {
    record.as.registration = {range.begin, range.size(), lease->mrs.front()->rkey,
                              code(LaneKind::verbs), code(role == Role::target)};
  });
  return lease;
}

}  // namespace sharp::verbs
