#include "mpi/communicators.hpp"

namespace sharp::mpi {

int make_keyval(MPI_Comm_delete_attr_function* on_delete, void* state) {
  const auto on_copy = [](MPI_Comm, int, void*, void*, void*, int* copies) {
    *copies = 0;
    return MPI_SUCCESS;
  };
  int keyval = MPI_KEYVAL_INVALID;
  check(library().Comm_create_keyval(on_copy, on_delete, &keyval, state));
  return keyval;
}

int Communicators::hold_keyval() {
  std::unique_lock lock(mutex_);
  if (keyval_holders_ > 0) {
    ++keyval_holders_;
    return keyval_;
  }
  lock.unlock();
  const auto on_delete = [](MPI_Comm, int, void* entry, void* self) {
    static_cast<Communicators*>(self)->remove(*static_cast<Entry*>(entry));
    return MPI_SUCCESS;
  };
  int fresh = make_keyval(on_delete, this);
  lock.lock();
  if (keyval_holders_++ == 0) return keyval_ = fresh;
  const int earlier = keyval_;  // Another thread was quicker.
  lock.unlock();
  library().Comm_free_keyval(&fresh);
  return earlier;
}

void Communicators::release_keyval() noexcept {
  std::unique_lock lock(mutex_);
  if (--keyval_holders_ > 0) return;
  int unused = keyval_;
  lock.unlock();
  library().Comm_free_keyval(&unused);
}

[[gnu::noinline]] Communicator& Communicators::ask_mpi(MPI_Comm comm) {
  const int keyval = hold_keyval();
  Entry* entry = nullptr;
  int found = 0;
  try {
    check(library().Comm_get_attr(comm, keyval, static_cast<void*>(&entry), &found));
    if (found == 0) entry = &add(comm, keyval);  // Which takes over the hold.
  } catch (...) {
    release_keyval();
    throw;
  }
  if (found != 0) release_keyval();
  recent_[slot_of(comm)].store(entry, std::memory_order_release);
  return entry->communicator;
}

Communicators::Entry& Communicators::add(MPI_Comm comm, int keyval) {
  const Library& mpi = library();
  Communicator fresh{.handle = comm};
  int is_inter = 0;
  check(mpi.Comm_test_inter(comm, &is_inter));
  check(mpi.Comm_rank(comm, &fresh.rank));
  check(mpi.Comm_size(comm, &fresh.size));
  if (fresh.size == 1) fresh.standing = Outcome::one_rank;
  if (is_inter != 0) fresh.standing = Outcome::intercommunicator;

  std::unique_lock lock(mutex_);
  Entry& entry = entries_.take();
  lock.unlock();
  entry.communicator = std::move(fresh);
  check(mpi.Comm_set_attr(comm, keyval, &entry));
  entry.key.store(comm, std::memory_order_release);
  return entry;
}

void Communicators::remove(Entry& entry) noexcept {
  entry.key.store({}, std::memory_order_release);
  release_keyval();
  const std::scoped_lock lock(mutex_);
  entry.communicator.group = {};
  entries_.give_back(entry);
}

void Communicators::close_groups() {
  const std::scoped_lock lock(mutex_);
  entries_.for_each([](Entry& entry) { entry.communicator.group = {}; });
}

}  // namespace sharp::mpi
