#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "lane/message.hpp"

// What lies in shared memory. Each endpoint has one segment, which it alone writes and which the
// others map read-only, so every cache line has a single writer:
//
//   | SegmentHeader | Outbox for one peer | slot | slot | Outbox for another | slot | ...
//
// Pages are committed as outboxes and slots are first needed.
namespace sharp::shm {

inline constexpr std::size_t kCells = 64;  // Messages to one peer that it has not yet looked at.
inline constexpr std::size_t kMaxSlots = 8192;
inline constexpr std::size_t kSlotWords = kMaxSlots / 64;

// Processors fetch cache lines in pairs, so lines that change at different times stay this far
// apart.
inline constexpr std::size_t kApart = 2 * kCacheLine;

// Where a payload of the bcopy tier is. It takes the place of the short payload.
struct SlotReference {
  std::uint32_t slot;
  std::uint32_t offset;  // In the sender's segment.
};

// One message. The reader polls `stamp`, so a short payload arrives with its flag.
struct alignas(kCacheLine) Cell {
  std::atomic<std::uint32_t> stamp;  // The message's number on its link, from 1. Written last.
  std::uint32_t size;
  Header header;
  std::array<std::byte, kShortLimit> payload;
};

// All that an endpoint has to tell one peer.
struct Outbox {
  std::array<Cell, kCells> cells;
  // How many of the peer's cells have been read.
  alignas(kApart) std::atomic<std::uint32_t> cells_read;
  // A bit for each of the peer's slots, flipped whenever that slot is handed back.
  alignas(kApart) std::array<std::atomic<std::uint64_t>, kSlotWords> slots_returned;
};

struct SegmentHeader {
  // Set while the owner cannot send for lack of a slot.
  alignas(kApart) std::atomic<std::uint32_t> starved;
};

static_assert(sizeof(Cell) == kCacheLine);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free,
              "locks would be private to a process");

}  // namespace sharp::shm
