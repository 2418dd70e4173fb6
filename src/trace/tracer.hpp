#pragma once

#include <sharp/ext.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/non_movable.hpp"
#include "base/pool.hpp"
#include "trace/clock.hpp"
#include "trace/trace_file.hpp"
#include "trace/transfer.hpp"

namespace sharp {

class Heartbeat;
class Tracer;
using TextId = std::uint16_t;

// A record that has begun, or nothing. If nobody ends it, work counts as canceled, and something
// that merely exists, such as a group, as closed.
class Span {
 public:
  Span() = default;
  Span(Tracer& tracer, Record& record) : tracer_(&tracer), record_(&record) {}
  Span(Span&& other) noexcept
      : tracer_(other.tracer_), record_(std::exchange(other.record_, nullptr)) {}
  Span& operator=(Span&& other) noexcept {
    std::swap(tracer_, other.tracer_);
    std::swap(record_, other.record_);
    return *this;
  }
  ~Span() {
    if (record_ != nullptr) abandon();
  }

  explicit operator bool() const { return record_ != nullptr; }
  // For the fields that become known after the record has begun.
  Record* operator->() const { return record_; }

  void end(Status status) noexcept {
    if (record_ != nullptr) [[unlikely]] {
      finish(status);
    }
  }
  // For what has taken less time since the clock was last read than it takes to read it again.
  void end_at_last_reading() noexcept;
  // With the failure's words as its text.
  void fail(const Error& failure) noexcept;
  // Leaves the record open, for another Span to take over.
  Record* release() { return std::exchange(record_, nullptr); }

 private:
  void finish(Status status) noexcept;
  void abandon() noexcept;

  Tracer* tracer_ = nullptr;
  Record* record_ = nullptr;
};

// Records all that one endpoint does. The records go to the process's trace file, if there is one,
// and to the endpoint's subscribers. It must outlive its spans.
class Tracer : NonMovable {
 public:
  explicit Tracer(Platform& platform, TraceFile* file = nullptr, bool stacks = false);
  Tracer(Platform& platform, const TraceOptions& options)
      : Tracer(platform, TraceFile::of_process(platform, options), options.stacks) {}
  ~Tracer();

  // Collectives and transfers are recorded only while it is on. Rare events, such as connections,
  // always are, so that a subscriber sees the end of those that began before it subscribed.
  bool is_on() const { return on_; }
  bool has_file() const { return file_ != nullptr; }

  void subscribe(sharp_trace_callback callback, void* context);
  // False if there is no such subscriber.
  bool unsubscribe(sharp_trace_callback callback, void* context);

  std::uint64_t now() { return recent_ = clock_.now(); }
  // Reading the clock is most of what a record costs. This gives the last reading again, unless
  // lapse() has said that time may have passed since.
  std::uint64_t recent() { return recent_ != 0 ? recent_ : now(); }
  void lapse() { recent_ = 0; }

  // `fill` gets a zeroed Record, and sets its text and its body.
  template <class Fill>
  Span begin(sharp_trace_type type, std::uint64_t time, Fill fill) {
    Record& record = take();
    std::memset(&record, 0, sizeof record);
    record.status = SHARP_UCS_INPROGRESS;
    record.endpoint = number_;
    record.begin = time;
    fill(record);
    // Last, so that a reader never takes half a record for a whole one.
    std::atomic_ref(record.type).store(static_cast<std::uint8_t>(type), std::memory_order_release);
    if (!subscribers_.empty()) announce(record);
    return {*this, record};
  }

  // The number of a text, which is recorded when first seen. 0 once there are too many.
  TextId text(std::string_view text);
  // The same, more quickly, for a text that stays at its address.
  TextId label(const char* text) {
    if (text != last_label_.first) last_label_ = {text, find_label(text)};
    return last_label_.second;
  }
  // The same for a list of ranks. It is 0 if the list is too long to keep whole.
  TextId list_of_ranks(std::string_view list);
  // The text for the calling thread's stack, or 0 if stacks are not wanted.
  TextId caller() { return stacks_ ? find_stack() : 0; }

  // Shows a reader of the file that the process is alive.
  void note_poll() {
    if (file_ != nullptr) file_->note_poll(now());
  }

  // Overrides the numbers that the launcher has given the process.
  void note_rank(std::uint32_t rank, std::uint32_t size) {
    if (file_ != nullptr) file_->note_rank(rank, size);
  }

  // The trace_mpi, begin_mpi and end_mpi of ext.h. The first returns false if there is no file.
  bool trace_mpi();
  Record& begin_mpi(const char* name, std::string_view peers, const sharp_trace_mpi& call);
  void end_mpi(Record& record, bool has_failed) noexcept {
    end(record, has_failed ? Status::io_error : Status::ok, now());
  }

 private:
  friend class Span;

  Record& take() {
    if (block_.free == 0) [[unlikely]] {
      return take_slowly();
    }
    Record& record = block_.records[std::countr_zero(block_.free)];
    block_.free &= block_.free - 1;
    return record;
  }
  Record& take_slowly();
  void end(Record& record, Status status, std::uint64_t time) noexcept;
  void announce(const Record& record) const noexcept;
  TextId find_label(const char* text);
  TextId find_stack();
  bool has_room_for_details() const;

  bool on_;
  bool stacks_;
  std::uint32_t number_;
  TraceFile* file_;
  TraceFile::Block block_;
  TraceClock clock_;
  std::uint64_t recent_ = 0;
  std::vector<std::pair<sharp_trace_callback, void*>> subscribers_;
  Pool<Record> unfiled_;

  std::pair<const char*, TextId> last_label_{};
  std::unordered_map<const char*, TextId> labels_;
  std::unordered_map<std::uint64_t, TextId> stack_texts_;  // By digest.
  std::deque<std::string> texts_;                          // By number, from 1.
  std::unordered_map<std::string_view, TextId> text_numbers_;
  std::vector<Span> text_records_;
  std::unique_ptr<Heartbeat> heartbeat_;
};

}  // namespace sharp
