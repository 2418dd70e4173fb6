#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "lane/message.hpp"

// What lies in shared memory. Each endpoint has one segment, of which the others map the parts
// that they use. It alone writes there, except for acknowledgements, and in slots that it
// has let a reader keep:
//
//   | unused page | Outbox for one peer | slot | slot | Outbox for another | slot | ...
//
// Pages are committed as outboxes and slots are first needed.
namespace sharp::shm {

inline constexpr std::size_t kCells = 64;  // Messages to one peer that it has not yet looked at.
inline constexpr std::size_t kMaxSlots = 8192;
inline constexpr std::size_t kSlotWords = kMaxSlots / 64;
inline constexpr std::size_t kMaxReferences = 64;  // On one link.

// Processors fetch cache lines in pairs, so lines that change at different times stay this far
// apart.
inline constexpr std::size_t kApart = 2 * kCacheLine;

// Where a payload of the bcopy tier is. It takes the place of the short payload.
//
// Lines that a core has just read are the cheapest for it to write. So the only reader of a slot
// may keep it, and send its own next payload back in it.
struct SlotReference {
  enum class Terms : std::uint16_t {
    must_return,  // The sender's slot, which the reader must release.
    keepable,     // The sender's slot, which the reader may keep.
    returned,     // The reader's own, which the sender had kept.
  };

  std::uint16_t slot;
  Terms terms;
  std::uint32_t offset;  // In the segment of the slot's owner.
};

// A zero-copy reference to a payload that stays in the sender's heap. It also takes the place of
// the short payload.
struct HeapReference {
  static constexpr std::uint32_t kMark = UINT32_MAX;  // In the place of a slot and its terms.

  std::uint32_t mark = kMark;
  std::uint32_t id = 0;
  std::uint64_t offset = 0;
  // A DirectWriteTarget, unless the address is zero.
  std::uint64_t target_address = 0;
  std::uint64_t target_offset = 0;
  std::uint64_t target_number = 0;
};

// Names a payload that has been written straight to a direct-write target in the receiver's heap.
struct DirectWriteReference {
  static constexpr std::uint64_t kMark = UINT32_MAX - 1;

  std::uint64_t mark = kMark;
  std::uint64_t address = 0;  // The receiver's own.
};

// A reference to a payload in the sender's private memory: see SingleCopies.
struct PrivateReference {
  static constexpr std::uint32_t kMark = UINT32_MAX - 2;

  std::uint32_t mark = kMark;
  std::uint32_t id = 0;
  std::uint64_t address = 0;
};

// How the kernel reaches an endpoint's memory: see CrossMemory.
struct Process {
  std::uint64_t token_address;
  pid_t id;
};

// How far the copy of such a payload is. Both ends write here.
struct CopyRecord {
  enum class Stage : std::uint32_t { sent, offered, writing, written, reading, refused, staged };

  std::atomic<Stage> stage;
  pid_t writer;                 // The sender's thread, once that is `writing`.
  std::uint32_t staged_offset;  // In the sender's segment.
  pid_t reader;
  std::uint64_t token_address;  // The reader's.
  iovec target;
};

// One message. The reader polls `stamp`, so a short payload arrives with its flag.
struct alignas(kCacheLine) Cell {
  std::atomic<std::uint32_t> stamp;  // The message's number on its link, from 1. Written last.
  std::uint32_t size;
  Header header;
  std::array<std::byte, kShortLimit> payload;
};

// One direction of a link. It lies in the sender's segment with the reader's acknowledgements, so a
// reader needs no memory of its own, and passes no descriptor back.
struct Outbox {
  // The sender writes these.
  std::array<Cell, kCells> cells;
  // The next two seldom change, so they share a line. This has a bit for each revoked reference.
  alignas(kApart) std::atomic<std::uint64_t> references_revoked;
  std::atomic<bool> is_starved;  // It cannot send for lack of a slot.
  Process owner;

  // The reader writes these, and has a const pointer for all else.
  alignas(kApart) mutable std::atomic<std::uint32_t> cells_read;
  // A bit for each of the sender's slots, flipped whenever that slot is handed back.
  alignas(kApart) mutable std::array<std::atomic<std::uint64_t>, kSlotWords> slots_returned;
  // The same for its zero-copy references.
  alignas(kApart) mutable std::atomic<std::uint64_t> references_returned;
  // The bit of the reference whose direct-write target is being written.
  alignas(kApart) mutable std::atomic<std::uint64_t> writing_to;

  alignas(kApart) mutable std::array<CopyRecord, kMaxReferences> copies;
};

// Stands in for the outbox of a peer that has sent nothing yet. It is never written to.
inline const Outbox kEmptyOutbox{};

static_assert(sizeof(Outbox) <= 8 * KiB);
static_assert(sizeof(Cell) == kCacheLine && sizeof(HeapReference) <= kShortLimit);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free,
              "locks would be private to a process");

}  // namespace sharp::shm
