#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/non_movable.hpp"
#include "base/pool.hpp"
#include "mpi/endpoint.hpp"
#include "mpi/library.hpp"
#include "mpi/outcome.hpp"

namespace sharp::mpi {

// What the interposer knows of a communicator. `state` and `use` are the same on every member. It
// needs no lock, since MPI lets one thread at a time make collective calls on a communicator.
struct Communicator {
  MpiProgress progress() const { return {handle, rank == 0 ? 1 : 0}; }

  MPI_Comm handle{};
  int rank = 0;
  int size = 0;
  Outcome state = Outcome::not_joined_yet;  // `taken` once it has a group.
  bool is_set_up = false;                   // Whether its members have compared settings.
  bool may_have_device_memory = false;
  std::uint64_t use = 0;  // Towards SHARP_MPI_JOIN_AFTER.
  Group group{};
  std::optional<Failure> strict_error{};  // What every call gets, in strict mode, without a group.
};

// Returns the state of a communicator that has not been used yet. Throws Reported.
Communicator examine(MPI_Comm comm);

// Keeps each Communicator in an attribute, so that it goes when MPI frees the handle, and a
// duplicate starts afresh.
//
// The attribute is read at every call, and no handle is cached but MPI_COMM_WORLD. MPI reuses
// handles, and never deletes an attribute that was set while the communicator was being freed, as
// happens when a delete callback calls a collective.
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

  bool is_null(MPI_Comm comm) const { return comm == MPI_Comm{} || comm == no_comm_; }

  // Both throw Reported for an invalid handle. find_known() returns null for a communicator that
  // find() has not seen yet.
  Communicator* find_known(MPI_Comm comm) {
    return comm == world_.handle ? &world_ : find_other(comm);
  }
  Communicator& find(MPI_Comm comm);

  // Must be called before the endpoint closes.
  void close_groups();
  // Must be called before MPI ends, since MPI may start again and reuse the handles. MPI frees the
  // remaining communicators without deleting their attributes.
  void forget_all();

 private:
  // Entries are recycled and never freed, since MPICH shows deleted attributes to callbacks.
  struct Entry {
    std::atomic<MPI_Comm> owner{};  // Null unless it is in that communicator's attribute.
    bool is_held = false;           // By a Freeing.
    Communicator communicator;
  };

  Communicator* find_other(MPI_Comm comm);
  Entry* read_attribute(MPI_Comm comm) const;
  void attach(Entry& entry);
  void on_deleted(MPI_Comm comm, Entry& entry) noexcept;
  Entry* find_orphan(MPI_Comm comm);
  void recycle(Entry& entry) noexcept;

  Communicator world_{.state = Outcome::invalid};  // Its handle is null until it is asked for.
  Communicator self_{.size = 1, .state = Outcome::one_rank};
  MPI_Comm no_comm_ = MPI_COMM_NULL;
  std::atomic<int> keyval_ = MPI_KEYVAL_INVALID;
  std::mutex mutex_;
  Pool<Entry> entries_;
  // Entries whose attribute was deleted outside a Freeing, as MPICH does once a freed
  // communicator's requests have ended. More callbacks may follow, and nothing shows when they are
  // over. So the communicator is given a name, to tell it from the next one that gets the same
  // handle.
  std::unordered_map<MPI_Comm, Entry*> orphans_;
};

// Has MPI call `on_delete` with `state` for each communicator that has the attribute. Duplicates do
// not inherit it.
int make_keyval(MPI_Comm_delete_attr_function* on_delete, void* state);

}  // namespace sharp::mpi
