#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/pinned.hpp"
#include "base/pool.hpp"
#include "mpi/endpoint.hpp"
#include "mpi/library.hpp"
#include "mpi/outcome.hpp"
#include "mpi/reductions.hpp"

namespace sharp::mpi {

// The predefined datatypes of a communicator's latest calls, which the next is likely to repeat.
// Asking MPI about one takes a good part of a short collective's time.
struct Recent {
  MPI_Datatype reduced{};
  MPI_Op op{};
  Reduction reduction{};
  MPI_Datatype moved{};  // It has no gaps.
  MPI_Count moved_size = 0;
};

// What the interposer knows of a communicator. Its standing and use are the same on every member,
// and MPI's rules let one thread at a time make collective calls on it.
struct Communicator {
  MpiProgress progress() const { return {handle, rank == 0 ? 1 : 0}; }

  MPI_Comm handle{};
  int rank = 0;
  int size = 0;
  Outcome standing = Outcome::not_joined_yet;  // `taken` once it has a group.
  bool is_introduced = false;                  // Whether its members have compared settings.
  bool may_have_device_memory = false;
  std::uint64_t use = 0;  // Towards SHARP_MPI_JOIN_AFTER.
  Recent recent{};
  Group group{};
  std::optional<Failure> refusal{};  // What every call gets, in strict mode, without a group.
};

// Keeps each Communicator in an attribute, so that it goes when MPI frees the handle, and a
// duplicate starts afresh.
class Communicators : Pinned {
 public:
  Communicator& find(MPI_Comm comm) {
    Communicator* recent = find_recent(comm);
    return recent != nullptr ? *recent : ask_mpi(comm);
  }

  // Null unless it can be had without calling MPI.
  Communicator* find_recent(MPI_Comm comm) {
    Entry* entry = recent_[slot_of(comm)].load(std::memory_order_acquire);
    const bool is_hit = entry != nullptr && entry->key.load(std::memory_order_acquire) == comm;
    return is_hit ? &entry->communicator : nullptr;
  }

  // Before the endpoint closes.
  void close_groups();

 private:
  // Entries are recycled and never freed, so a stale pointer to one is safe to read.
  struct Entry {
    std::atomic<MPI_Comm> key{};
    Communicator communicator;
  };

  static constexpr std::size_t kSlotBits = 6;

  static std::size_t slot_of(MPI_Comm comm) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return std::hash<MPI_Comm>()(comm) * kGoldenRatio >> (64 - kSlotBits);
  }

  Communicator& ask_mpi(MPI_Comm comm);
  int hold_keyval();
  void release_keyval() noexcept;
  Entry& add(MPI_Comm comm, int keyval);
  void remove(Entry& entry) noexcept;

  std::array<std::atomic<Entry*>, 1U << kSlotBits> recent_{};  // Quicker than the attribute.
  std::mutex mutex_;
  Pool<Entry> entries_;
  // It lasts only while it is in use: with sessions, MPI may end, forget it, and start again.
  int keyval_ = MPI_KEYVAL_INVALID;
  std::size_t keyval_holders_ = 0;
};

// Has MPI call `on_delete` with `state` for each communicator that has the attribute. Duplicates do
// not inherit it.
int make_keyval(MPI_Comm_delete_attr_function* on_delete, void* state);

}  // namespace sharp::mpi
