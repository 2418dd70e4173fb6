#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/non_movable.hpp"
#include "base/pool.hpp"
#include "mpi/endpoint.hpp"
#include "mpi/gpu_drivers.hpp"
#include "mpi/library.hpp"
#include "mpi/lineage.hpp"
#include "mpi/outcome.hpp"
#include "mpi/vote_schedule.hpp"

namespace sharp::mpi {

// What the interposer knows of a communicator. `state` and `use` are the same on every member. It
// needs no lock, since MPI lets one thread at a time make collective calls on a communicator.
struct Communicator {
  MpiProgress progress() const { return {handle, rank == 0 ? 1 : 0}; }
  // What a communicator that is made from this one inherits.
  Communicator child(std::uint64_t key) const {
    return {.is_set_up = true,
            .device_memory = device_memory,
            .lineage = {.key = key, .is_in_world = lineage.is_in_world, .is_from_birth = true}};
  }

  MPI_Comm handle{};
  int rank = 0;
  int size = 0;
  Outcome state = Outcome::not_joined_yet;          // `taken` once its collectives go to its group.
  bool is_set_up = false;                           // Whether its members have compared settings.
  DeviceMemory device_memory = DeviceMemory::none;  // As far as was known when its ancestor joined.
  std::array<VoteSchedule, kOffloadedKinds> vote_schedules{};
  std::uint64_t use = 0;  // Towards SHARP_MPI_JOIN_AFTER.
  Group group{};
  Lineage lineage{};
  std::optional<Failure> strict_error{};  // What every call gets, in strict mode, without a group.
};

// Returns the state of a communicator that has not been used yet. Throws Reported.
Communicator examine(MPI_Comm comm);

// Keeps each Communicator in an attribute, so that it goes when MPI frees the handle.
//
// MPI reuses handles, and never deletes an attribute that was set while the communicator was being
// freed, as happens when a delete callback calls a collective. So a handle is cached only if its
// attribute was set when the communicator was made. For any other, it is read at every call.
class Communicators : NonMovable {
  struct Entry;

 public:
  // Lives for the duration of a call that frees a communicator. The delete callbacks may call
  // collectives on it, which other members may call before they free it. So the state is kept until
  // the call returns, whenever MPI deletes the attribute.
  class Freeing : NonMovable {
   public:
    // Throws Reported for a handle that is not valid.
    Freeing(Communicators& all, MPI_Comm comm);
    ~Freeing();

    // The call has failed, so the communicator still exists.
    void mark_failed() { has_failed_ = true; }

   private:
    friend Communicators;
    static Freeing*& innermost();
    static Freeing* of(MPI_Comm comm);

    Communicators* all_;
    MPI_Comm comm_;
    Entry* entry_ = nullptr;
    Freeing* outer_ = innermost();
    bool has_failed_ = false;
  };

  // Lives for the duration of a call that duplicates a communicator, and lets the attribute's copy
  // callback give the duplicate its state. MPI_Comm_idup leaves no other way, since its handle must
  // not be used yet. The callback copies nothing at other times, because Open MPI also calls it in
  // MPI_Comm_create_group, on only some of the parent's members.
  class Duplicating : NonMovable {
   public:
    explicit Duplicating(MPI_Comm parent)
        : parent_(parent), outer_(std::exchange(*innermost_, this)) {}
    ~Duplicating() { *innermost_ = outer_; }

    // For a call that has returned the handle. Null if the duplicate has inherited nothing.
    Communicator* finish(Communicators& all, MPI_Comm handle) const;

   private:
    friend Communicators;
    static Duplicating*& innermost();

    MPI_Comm parent_;
    Entry* entry_ = nullptr;
    int copies_ = 0;
    Duplicating** innermost_ = &innermost();
    Duplicating* outer_;
  };

  bool is_null(MPI_Comm comm) const { return comm == MPI_Comm{} || comm == no_comm_; }

  // These throw Reported for an invalid handle. find_existing() returns null for a communicator
  // that has no state yet, and find_known() also for some that are being freed.
  Communicator* find_known(MPI_Comm comm) {
    return comm == world_.communicator.handle ? &world_.communicator : find_other(comm);
  }
  Communicator* find_existing(MPI_Comm comm);
  Communicator& find(MPI_Comm comm);

  // Keeps the state of a communicator that MPI has just made. Throws Reported.
  void adopt(Communicator fresh);
  // Lets the duplicates of MPI_COMM_WORLD inherit from it. Throws Reported.
  void attach_world() { attach(world_); }

  // Must be called before the endpoint closes.
  void close_groups();
  // Must be called before MPI ends, since MPI may start again and reuse the handles. MPI frees the
  // remaining communicators without deleting their attributes.
  void forget_all();

 private:
  static constexpr int kCacheBits = 10;

  // Entries are recycled and never freed, since MPICH shows deleted attributes to callbacks, and
  // since the cache may still point to them.
  struct Entry {
    std::atomic<MPI_Comm> owner{};      // Null unless it is in that communicator's attribute.
    std::atomic<MPI_Comm> cached_as{};  // The same, or null if the handle must not be cached.
    bool lacks_handle = false;          // It is a duplicate's, and has not been looked up yet.
    bool is_held = false;               // By a Freeing.
    Entry* next_retired = nullptr;
    Communicator communicator;
  };

  std::atomic<Entry*>& cache_slot(MPI_Comm comm);
  Entry* find_cached(MPI_Comm comm);
  Communicator* find_other(MPI_Comm comm);
  Communicator* find_uncached(MPI_Comm comm);
  Entry* read_attribute(MPI_Comm comm);
  Entry& take();
  void bind(Entry& entry, MPI_Comm comm);
  void attach(Entry& entry);
  Entry* on_copied(MPI_Comm comm, Entry& parent);
  void on_deleted(MPI_Comm comm, Entry& entry) noexcept;
  Entry* find_orphan(MPI_Comm comm);
  void retire(Entry& entry) noexcept;
  void recycle(Entry& entry) noexcept;

  // Its handle is null until it is asked for.
  Entry world_{.communicator = {.state = Outcome::invalid}};
  Communicator self_{.size = 1, .state = Outcome::one_rank};
  MPI_Comm no_comm_ = MPI_COMM_NULL;
  std::atomic<int> keyval_ = MPI_KEYVAL_INVALID;
  std::array<std::atomic<Entry*>, std::size_t{1} << kCacheBits> cache_{};
  // No group is closed while this is held, since the provider may call MPI, and MPI the callbacks.
  std::mutex mutex_;
  Pool<Entry> entries_;
  // Entries whose attribute was deleted outside a Freeing, as MPICH does once a freed
  // communicator's requests have ended. More callbacks may follow, and nothing shows when they are
  // over. So the communicator is given a name, to tell it from the next one that gets the same
  // handle.
  std::unordered_map<MPI_Comm, Entry*> orphans_;
  Entry* retired_ = nullptr;  // Former orphans, whose groups the next recycle() closes.
};

// Has MPI call `on_delete` with `state` for each communicator that has the attribute. Duplicates do
// not inherit it.
int make_keyval(MPI_Comm_delete_attr_function* on_delete, void* state);

}  // namespace sharp::mpi
