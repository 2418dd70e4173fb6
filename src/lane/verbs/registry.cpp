#include "lane/verbs/registry.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

namespace sharp::verbs {
namespace {

// A fork can part a process from its pinned pages: see allocate_device_pages.
std::uint64_t forks_so_far() {
  static std::atomic<std::uint64_t> forks = 0;
  [[maybe_unused]] static const int installed = ::pthread_atfork(nullptr, [] { ++forks; }, nullptr);
  return forks;
}

}  // namespace

Registry::Registry(const Rails& rails, StableMemory& stable, FindLog find_log,
                   std::size_t cache_bytes, LaneCounters& counters, Tracer& tracer)
    : rails_(&rails),
      stable_(&stable),
      find_log_(std::move(find_log)),
      cache_bytes_(cache_bytes),
      counters_(&counters),
      tracer_(&tracer),
      subscription_(stable, [this](AddressRange range) { forget(range); }) {}

Lease Registry::in_place(Bytes memory, Role role) {
  const AddressRange range = AddressRange::of(memory);
  if (const std::uint64_t forks = forks_so_far(); std::exchange(forks_, forks) != forks) {
    cache_.clear();
  }
  if (log_ != nullptr) {
    log_->read(log_place_, [&](AddressRange unmapped) { forget(unmapped); });
    if (!log_->is_sound()) {
      log_ = nullptr;
      forget(UnmapLog::kEverything);
    }
  }

  // Chunks come in the order that they came before, so the next entry is the likeliest.
  for (std::size_t i = 0; i < cache_.size(); ++i) {
    Entry& entry = cache_[(last_hit_ + i) % cache_.size()];
    const Registration& known = *entry.lease;
    if (known.role != role ||
        !(role == Role::source ? known.range.contains(range) : known.range == range)) {
      continue;
    }
    last_hit_ = (last_hit_ + i) % cache_.size();
    entry.last_used = ++uses_;
    return entry.lease;
  }

  const std::optional<AddressRange> promised = stable_->find(range);
  if (!promised && (range.size() > cache_bytes_ || !sees_unmaps())) return nullptr;
  make_room(promised ? 0 : range.size());
  try {
    Lease lease = register_range(promised && role == Role::source ? *promised : range, role);
    cache_.push_back({lease, promised.has_value(), ++uses_});
    return lease;
  } catch (const Error&) {
    return nullptr;
  }
}

bool Registry::sees_unmaps() {
  if (find_log_) {
    log_ = std::exchange(find_log_, nullptr)();
    if (log_ != nullptr) log_->read(log_place_, [](AddressRange) {});
  }
  return log_ != nullptr;
}

void Registry::make_room(std::size_t unpromised_bytes) {
  for (const Entry& entry : cache_) {
    unpromised_bytes += entry.promised ? 0 : entry.lease->range.size();
  }
  while (cache_.size() == kMaxEntries || unpromised_bytes > cache_bytes_) {
    const bool needs_bytes = unpromised_bytes > cache_bytes_;
    const auto oldest = std::ranges::min_element(cache_, {}, [&](const Entry& entry) {
      return std::pair(needs_bytes && entry.promised, entry.last_used);
    });
    if (!oldest->promised) unpromised_bytes -= oldest->lease->range.size();
    cache_.erase(oldest);
  }
}

void Registry::forget(AddressRange range) {
  std::erase_if(cache_, [&](const Entry& entry) { return entry.lease->range.overlaps(range); });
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
  std::erase_if(cache_, [&](const Entry& entry) { return entry.lease == target; });
  std::erase(staging_, target);
  for (Owned<ibv_mr>& mr : target->mrs) mr.reset();
  target->record.end(Status::canceled);
}

Lease Registry::register_range(AddressRange range, Role role) {
  const int access = role == Role::target ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
  const std::uint64_t began = tracer_->now();
  auto lease = std::make_shared<Registration>(Registration{range, role, nullptr, {}});
  for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
    lease->mrs[rail] =
        (*rails_)[rail].register_memory(reinterpret_cast<void*>(range.begin), range.size(), access);
  }
  ++counters_->registrations;
  lease->record = tracer_->begin(SHARP_TRACE_REGISTRATION, began, [&](Record& record) {
    record.as.registration = {range.begin, range.size(), lease->mrs.front()->rkey,
                              code(LaneKind::verbs), code(role == Role::target)};
  });
  return lease;
}

}  // namespace sharp::verbs
