#include "mpi/communicators.hpp"

#include <array>
#include <new>
#include <string_view>
#include <utility>

#include "mpi/forwarding.hpp"

namespace sharp::mpi {
namespace {

constexpr std::string_view kNameOfOrphan = "(being freed; named by sharp)";

}  // namespace

Communicator examine(MPI_Comm comm) {
  const Library& mpi = library();
  Communicator fresh{.handle = comm};
  int is_inter = 0;
  check(mpi.Comm_test_inter(comm, &is_inter));
  check(mpi.Comm_rank(comm, &fresh.rank));
  check(mpi.Comm_size(comm, &fresh.size));
  if (fresh.size == 1) fresh.state = Outcome::one_rank;
  if (is_inter != 0) fresh.state = Outcome::intercommunicator;
  return fresh;
}

int make_keyval(MPI_Comm_delete_attr_function* on_delete, void* state) {
  const auto on_copy = [](MPI_Comm, int, void*, void*, void*, int* copies) -> int {
    *copies = 0;
    return MPI_SUCCESS;
  };
  int keyval = MPI_KEYVAL_INVALID;
  check(library().Comm_create_keyval(on_copy, on_delete, &keyval, state));
  return keyval;
}

Communicators::Duplicating*& Communicators::Duplicating::innermost() {
  thread_local Duplicating* duplicating = nullptr;
  return duplicating;
}

Communicator* Communicators::Duplicating::finish(Communicators& all, MPI_Comm handle) const {
  if (copies_ == 0) return nullptr;
  if (copies_ > 1) return all.find_known(handle);  // MPI has made another duplicate for itself.
  all.bind(*entry_, handle);
  return &entry_->communicator;
}

Communicators::Freeing*& Communicators::Freeing::innermost() {
  thread_local Freeing* freeing = nullptr;
  return freeing;
}

Communicators::Freeing* Communicators::Freeing::of(MPI_Comm comm) {
  Freeing* freeing = innermost();
  while (freeing != nullptr && freeing->comm_ != comm) freeing = freeing->outer_;
  return freeing;
}

// MPI_Comm_disconnect may call MPI_Comm_free. The inner Freeing then does nothing.
Communicators::Freeing::Freeing(Communicators& all, MPI_Comm comm) : all_(&all), comm_(comm) {
  if (all.is_null(comm) || comm == all.world_.communicator.handle || of(comm) != nullptr) return;
  entry_ = all.find_cached(comm);
  if (entry_ == nullptr) entry_ = all.read_attribute(comm);
  if (entry_ != nullptr) entry_->is_held = true;  // No callback can come before the call.
  innermost() = this;
}

Communicators::Freeing::~Freeing() {
  innermost() = outer_;
  if (entry_ == nullptr) return;
  try {
    if (has_failed_ && entry_->owner != comm_) all_->attach(*entry_);
  } catch (const Reported&) {  // NOLINT(*-empty-catch): the caller has an error already.
  }
  // MPICH deletes the attributes later if requests are pending, and then in any thread.
  if (entry_->owner == comm_) {
    const std::scoped_lock lock(all_->mutex_);
    entry_->is_held = false;
    if (entry_->owner == comm_) return;
  }
  all_->recycle(*entry_);
}

std::atomic<Communicators::Entry*>& Communicators::cache_slot(MPI_Comm comm) {
  // The high bits of a product with a large odd number depend on all of the other factor's.
  return cache_[std::uint64_t{to_word(comm)} * 0x9e3779b97f4a7c15 >> (64 - kCacheBits)];
}

Communicators::Entry* Communicators::find_cached(MPI_Comm comm) {
  Entry* entry = cache_slot(comm).load(std::memory_order_acquire);
  const bool is_hit = entry != nullptr && comm != MPI_Comm{} &&
                      entry->cached_as.load(std::memory_order_acquire) == comm;
  return is_hit ? entry : nullptr;
}

[[gnu::noinline]] Communicator* Communicators::find_other(MPI_Comm comm) {
  Entry* entry = find_cached(comm);
  return entry != nullptr ? &entry->communicator : find_uncached(comm);
}

[[gnu::noinline]] Communicator* Communicators::find_uncached(MPI_Comm comm) {
  if (is_null(comm)) return nullptr;
  const Freeing* freeing = Freeing::of(comm);
  Entry* entry = freeing != nullptr ? freeing->entry_ : read_attribute(comm);
  return entry != nullptr ? &entry->communicator : nullptr;
}

Communicator* Communicators::find_existing(MPI_Comm comm) {
  if (Communicator* known = find_known(comm)) return known;
  Entry* orphan = find_orphan(comm);
  return orphan != nullptr ? &orphan->communicator : nullptr;
}

Communicator& Communicators::find(MPI_Comm comm) {
  if (comm == library().self) return self_;
  if (Communicator* existing = find_existing(comm)) return *existing;
  if (comm == library().world) return world_.communicator = examine(comm);

  Communicator fresh = examine(comm);
  Entry& entry = take();
  entry.communicator = std::move(fresh);
  if (Freeing* freeing = Freeing::of(comm)) {
    entry.is_held = true;
    freeing->entry_ = &entry;
  } else {
    attach(entry);
  }
  return entry.communicator;
}

// It has an attribute already if MPI has made it by calling another of the interposer's functions.
void Communicators::adopt(Communicator fresh) {
  MPI_Comm comm = fresh.handle;
  Entry* const existing = read_attribute(comm);
  Entry& entry = existing != nullptr ? *existing : take();
  entry.communicator = std::move(fresh);
  if (existing == nullptr) attach(entry);
  bind(entry, comm);
}

// For an attribute that MPI is sure to delete.
void Communicators::bind(Entry& entry, MPI_Comm comm) {
  entry.lacks_handle = false;
  entry.communicator.handle = comm;
  entry.cached_as.store(comm, std::memory_order_release);
  entry.owner.store(comm, std::memory_order_release);
  cache_slot(comm).store(&entry, std::memory_order_release);
}

Communicators::Entry* Communicators::read_attribute(MPI_Comm comm) {
  const int keyval = keyval_.load(std::memory_order_acquire);
  if (keyval == MPI_KEYVAL_INVALID) return nullptr;
  Entry* entry = nullptr;
  int found = 0;
  check(library().Comm_get_attr(comm, keyval, static_cast<void*>(&entry), &found));
  if (found == 0) return nullptr;
  if (entry->owner.load(std::memory_order_acquire) != comm) {
    const std::scoped_lock lock(mutex_);
    if (entry->lacks_handle) bind(*entry, comm);
    if (entry->owner.load(std::memory_order_relaxed) != comm) return nullptr;
  }
  cache_slot(comm).store(entry, std::memory_order_release);
  return entry;
}

Communicators::Entry& Communicators::take() {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.take();
  entry.is_held = false;
  return entry;
}

void Communicators::attach(Entry& entry) {
  if (keyval_ == MPI_KEYVAL_INVALID) {
    const auto on_copy = [](MPI_Comm comm, int, void* self, void* parent, void* copy,
                            int* copies) -> int {
      try {
        Entry* child =
            static_cast<Communicators*>(self)->on_copied(comm, *static_cast<Entry*>(parent));
        *static_cast<void**>(copy) = child;
        *copies = child != nullptr ? 1 : 0;
        return MPI_SUCCESS;
      } catch (const std::bad_alloc&) {
        return MPI_ERR_NO_MEM;
      }
    };
    const auto on_delete = [](MPI_Comm comm, int, void* deleted, void* self) -> int {
      static_cast<Communicators*>(self)->on_deleted(comm, *static_cast<Entry*>(deleted));
      return MPI_SUCCESS;
    };
    int fresh = MPI_KEYVAL_INVALID;
    check(library().Comm_create_keyval(on_copy, on_delete, &fresh, this));
    if (int none = MPI_KEYVAL_INVALID; !keyval_.compare_exchange_strong(none, fresh)) {
      library().Comm_free_keyval(&fresh);  // Another thread was quicker.
    }
  }
  check(library().Comm_set_attr(entry.communicator.handle, keyval_, &entry));
  entry.owner.store(entry.communicator.handle, std::memory_order_release);
}

// MPI does not tell the callback the new handle.
Communicators::Entry* Communicators::on_copied(MPI_Comm comm, Entry& parent) {
  Duplicating* duplicating = Duplicating::innermost();
  Communicator& original = parent.communicator;
  if (duplicating == nullptr || duplicating->parent_ != comm || !original.lineage.is_known()) {
    return nullptr;
  }
  const std::uint64_t key = original.lineage.next_key();
  Entry& entry = take();
  duplicating->entry_ = &entry;
  ++duplicating->copies_;
  entry.communicator = original.child(key);
  entry.lacks_handle = true;
  entry.communicator.rank = original.rank;
  entry.communicator.size = original.size;
  entry.communicator.lineage.members = original.lineage.members;
  return &entry;
}

void Communicators::on_deleted(MPI_Comm comm, Entry& entry) noexcept {
  const auto detach = [&] {
    entry.cached_as.store(MPI_Comm{}, std::memory_order_release);
    entry.owner.store(MPI_Comm{}, std::memory_order_release);
  };
  if (const Freeing* freeing = Freeing::of(comm); freeing != nullptr && freeing->entry_ == &entry) {
    return detach();
  }
  std::unique_lock lock(mutex_);
  if (std::exchange(entry.lacks_handle, false)) {
    entry.communicator.handle = comm;
  } else if (entry.owner != comm) {
    return;
  }
  const bool is_held = entry.is_held;
  detach();
  if (is_held || &entry == &world_) return;
  try {
    if (Entry* earlier = std::exchange(orphans_[comm], &entry)) retire(*earlier);
  } catch (const std::bad_alloc&) {
    retire(entry);
  }
  lock.unlock();
  library().Comm_set_name(comm, kNameOfOrphan.data());  // NOLINT(*-stringview-data-usage)
}

Communicators::Entry* Communicators::find_orphan(MPI_Comm comm) {
  std::unique_lock lock(mutex_);
  if (!orphans_.contains(comm)) return nullptr;
  lock.unlock();
  std::array<char, 256> name{};  // More than MPI_MAX_OBJECT_NAME of any library.
  int length = 0;
  check(library().Comm_get_name(comm, name.data(), &length));
  lock.lock();
  const auto orphan = orphans_.find(comm);
  if (orphan == orphans_.end()) return nullptr;
  if (name.data() == kNameOfOrphan) return orphan->second;
  retire(*orphans_.extract(orphan).mapped());
  return nullptr;
}

// It needs the lock. A callback may run inside the provider's own call to MPI, so it closes
// nothing.
void Communicators::retire(Entry& entry) noexcept {
  const Lineage& lineage = entry.communicator.lineage;
  if (entry.communicator.group.handle || (lineage.members && !lineage.is_in_world)) {
    entry.next_retired = std::exchange(retired_, &entry);
  } else {
    entry.communicator.lineage = {};
    entries_.give_back(entry);
  }
}

void Communicators::recycle(Entry& entry) noexcept {
  for (Entry* next = &entry; next != nullptr;) {
    next->communicator.group = {};
    next->communicator.lineage = {};
    const std::scoped_lock lock(mutex_);
    entries_.give_back(*next);
    next = retired_;
    if (next != nullptr) retired_ = next->next_retired;
  }
}

void Communicators::close_groups() {
  world_.communicator.group = {};
  world_.communicator.lineage = {};
  entries_.for_each([](Entry& entry) { entry.communicator.group = {}; });
}

void Communicators::forget_all() {
  int keyval = keyval_.exchange(MPI_KEYVAL_INVALID);
  if (keyval != MPI_KEYVAL_INVALID) library().Comm_free_keyval(&keyval);
  std::unique_lock lock(mutex_);
  for (const auto& [comm, orphan] : orphans_) retire(*orphan);
  orphans_.clear();
  entries_.for_each([&](Entry& entry) {
    entry.cached_as = MPI_Comm{};
    const bool is_attached =
        entry.owner.exchange(MPI_Comm{}) != MPI_Comm{} || std::exchange(entry.lacks_handle, false);
    if (is_attached && !entry.is_held) retire(entry);
  });
  Entry* first = retired_;
  if (first == nullptr) return;
  retired_ = first->next_retired;
  lock.unlock();
  recycle(*first);
}

}  // namespace sharp::mpi
