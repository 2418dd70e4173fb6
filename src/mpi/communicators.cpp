#include "mpi/communicators.hpp"

#include <array>
#include <new>
#include <string_view>
#include <utility>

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
  if (all.is_null(comm) || of(comm) != nullptr) return;
  entry_ = all.read_attribute(comm);
  if (entry_ != nullptr) {
    const std::scoped_lock lock(all.mutex_);
    entry_->is_held = true;
  }
  innermost() = this;
}

Communicators::Freeing::~Freeing() {
  innermost() = outer_;
  if (entry_ == nullptr) return;
  try {
    if (has_failed_ && entry_->owner != comm_) all_->attach(*entry_);
  } catch (const Reported&) {  // NOLINT(*-empty-catch): the caller has an error already.
  }
  const std::scoped_lock lock(all_->mutex_);
  entry_->is_held = false;
  // MPICH deletes the attributes later if requests are pending.
  if (entry_->owner != comm_) all_->recycle(*entry_);
}

[[gnu::noinline]] Communicator* Communicators::find_other(MPI_Comm comm) {
  if (is_null(comm)) return nullptr;
  const Freeing* freeing = Freeing::of(comm);
  Entry* entry = freeing != nullptr ? freeing->entry_ : read_attribute(comm);
  return entry != nullptr ? &entry->communicator : nullptr;
}

Communicator& Communicators::find(MPI_Comm comm) {
  if (comm == library().self) return self_;
  if (Communicator* known = find_known(comm)) return *known;
  if (Entry* orphan = find_orphan(comm)) return orphan->communicator;
  Communicator fresh = examine(comm);
  if (comm == library().world) return world_ = std::move(fresh);

  Freeing* freeing = Freeing::of(comm);
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.take();
  entry.is_held = freeing != nullptr;
  entry.communicator = std::move(fresh);
  lock.unlock();
  if (freeing != nullptr) {
    freeing->entry_ = &entry;
  } else {
    attach(entry);
  }
  return entry.communicator;
}

Communicators::Entry* Communicators::read_attribute(MPI_Comm comm) const {
  const int keyval = keyval_.load(std::memory_order_acquire);
  if (keyval == MPI_KEYVAL_INVALID) return nullptr;
  Entry* entry = nullptr;
  int found = 0;
  check(library().Comm_get_attr(comm, keyval, static_cast<void*>(&entry), &found));
  return found != 0 && entry->owner.load(std::memory_order_acquire) == comm ? entry : nullptr;
}

void Communicators::attach(Entry& entry) {
  if (keyval_ == MPI_KEYVAL_INVALID) {
    const auto on_delete = [](MPI_Comm comm, int, void* deleted, void* self) -> int {
      static_cast<Communicators*>(self)->on_deleted(comm, *static_cast<Entry*>(deleted));
      return MPI_SUCCESS;
    };
    int fresh = make_keyval(on_delete, this);
    if (int none = MPI_KEYVAL_INVALID; !keyval_.compare_exchange_strong(none, fresh)) {
      library().Comm_free_keyval(&fresh);  // Another thread was quicker.
    }
  }
  check(library().Comm_set_attr(entry.communicator.handle, keyval_, &entry));
  entry.owner.store(entry.communicator.handle, std::memory_order_release);
}

void Communicators::on_deleted(MPI_Comm comm, Entry& entry) noexcept {
  std::unique_lock lock(mutex_);
  if (entry.owner != comm) return;
  entry.owner = MPI_Comm{};
  if (entry.is_held) return;
  try {
    if (Entry* earlier = std::exchange(orphans_[comm], &entry)) recycle(*earlier);
  } catch (const std::bad_alloc&) {
    recycle(entry);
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
  if (name.data() == kNameOfOrphan) return orphans_.at(comm);
  recycle(*orphans_.extract(comm).mapped());
  return nullptr;
}

void Communicators::recycle(Entry& entry) noexcept {
  entry.communicator.group = {};
  entries_.give_back(entry);
}

void Communicators::close_groups() {
  const std::scoped_lock lock(mutex_);
  world_.group = {};
  entries_.for_each([](Entry& entry) { entry.communicator.group = {}; });
}

void Communicators::forget_all() {
  int keyval = keyval_.exchange(MPI_KEYVAL_INVALID);
  if (keyval != MPI_KEYVAL_INVALID) library().Comm_free_keyval(&keyval);
  const std::scoped_lock lock(mutex_);
  for (const auto& [comm, orphan] : orphans_) recycle(*orphan);
  orphans_.clear();
  entries_.for_each([&](Entry& entry) {
    if (entry.owner.exchange(MPI_Comm{}) != MPI_Comm{} && !entry.is_held) recycle(entry);
  });
}

}  // namespace sharp::mpi
