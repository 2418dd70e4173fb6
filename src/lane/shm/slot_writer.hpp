#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/copy.hpp"
#include "base/platform.hpp"
#include "base/streaming.hpp"

namespace sharp::shm {

// Copies payloads into slots, through the caches or past them.
//
// A slot's lines are in the cache of its last reader. If that is another L3 cache, taking them back
// makes a write three times as slow as one that goes to memory. The topology does not always tell:
// ranks may not be pinned, and a hypervisor moves cores about. So this times its writes, and
// streams for a while whenever ordinary ones are clearly the slower. Streaming has a fixed cost
// too, so one writer serves payloads of similar sizes.
class SlotWriter {
 public:
  // Below this, reading the clock and waiting for the stores to drain cost what streaming saves.
  static constexpr std::size_t kShortestStreamed = 2 * KiB + 1;
  static constexpr std::uint32_t kStreamedInARow = 128;

  SlotWriter(Platform& platform, bool may_stream) : platform_(&platform), may_stream_(may_stream) {}

  bool is_streaming() const { return left_to_stream_ > 0; }

  void write(std::byte* slot, Bytes payload) {
    if (!may_stream_ || payload.size() < kShortestStreamed) return copy_payload(slot, payload);
    const bool is_settled = !is_streaming() && slow_writes_ == 0;
    if (is_settled && ++writes_ % kWritesForASample != 0) return copy_payload(slot, payload);
    const Time start = platform_->now();
    if (is_streaming()) {
      stream_bytes(slot, payload);
      finish_streaming();
    } else {
      copy_payload(slot, payload);
    }
    note(static_cast<std::uint64_t>(Duration(platform_->now() - start).count()) * 1000 /
         payload.size());
  }

 private:
  // One slow write may be an interrupt, or the first touch of a page.
  static constexpr std::uint32_t kSlowInARow = 3;
  static constexpr std::uint32_t kLossesInARow = 8;
  static constexpr std::uint32_t kWritesForASample = 4;
  // At this pace the reader is near, and would lose more by reading from memory than is gained.
  static constexpr std::uint64_t kNearBytePs = 100;

  void note(std::uint64_t byte_ps) {
    if (is_streaming()) {
      // The median of recent ones, roughly, which an outlier moves only by a step.
      streamed_ps_ =
          byte_ps > streamed_ps_ ? streamed_ps_ + 1 : streamed_ps_ - (streamed_ps_ > 1 ? 1 : 0);
      --left_to_stream_;
      losses_ = byte_ps >= cached_ps_ ? losses_ + 1 : 0;
      if (losses_ == kLossesInARow) {
        left_to_stream_ = 0;
        streamed_ps_ = std::max(streamed_ps_, cached_ps_);
      }
    } else if (byte_ps <= std::max(kNearBytePs, streamed_ps_ + streamed_ps_ / 2)) {
      slow_writes_ = 0;
      // Streaming may have been slow for a reason that has passed, such as a source in memory.
      if (byte_ps > kNearBytePs) --streamed_ps_;
    } else if (slow_writes_ + 1 < kSlowInARow) {
      ++slow_writes_;
    } else {
      left_to_stream_ = kStreamedInARow;
      losses_ = 0;
      // An interrupt in one write must not put the next try off for long.
      cached_ps_ = std::min(byte_ps, 4 * std::max(kNearBytePs, streamed_ps_));
    }
  }

  Platform* platform_;
  bool may_stream_;
  std::uint32_t slow_writes_ = 0;
  std::uint32_t writes_ = 0;
  std::uint32_t left_to_stream_ = 0;
  std::uint32_t losses_ = 0;  // Streamed writes in a row that were no faster than `cached_ps_`.
  // For a byte: of the write after which streaming began, and of streaming.
  std::uint64_t cached_ps_ = 0;
  std::uint64_t streamed_ps_ = 50;
};

}  // namespace sharp::shm
