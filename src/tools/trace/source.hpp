#pragma once

#include <sharp/trace.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace sharp::trace {

using Record = sharp_trace_record;

// No sound record has a larger group.
inline constexpr std::uint32_t kMaxRanks = 1U << 20;

inline bool is_open(const Record& record) {
  return record.status == SHARP_UCS_INPROGRESS;
}

inline std::uint64_t duration(const Record& record) {
  return record.end > record.begin ? record.end - record.begin : 0;
}

// The text of its caller's stack, or 0.
inline std::uint16_t stack_text(const Record& record) {
  if (record.type == SHARP_TRACE_MPI) return record.as.mpi.stack;
  return record.type == SHARP_TRACE_COLLECTIVE ? record.as.collective.stack : 0;
}

// Whether it is a message, as opposed to RMA or an atomic.
inline bool is_message(const sharp_trace_point_to_point& operation) {
  return operation.kind == SHARP_KIND_ACTIVE_MESSAGE || operation.kind == SHARP_KIND_TAGGED;
}

// One process's trace file, in which nothing is trusted. It is read and not mapped, since it may
// shrink, and opened for each read, since a job may have more files than a process may have open.
class Source {
 public:
  // What a reading has passed over.
  struct Skipped {
    std::uint64_t corrupt = 0;
    std::uint64_t unknown = 0;  // Of a type that a later release has added.
  };

  // Throws std::runtime_error, which says what is wrong with the file.
  explicit Source(std::filesystem::path path);

  std::string name() const;
  const sharp_trace_header& header() const { return header_; }
  // The records that the header counts and the file lacks.
  std::uint64_t missing() const {
    return header_.records > length_ ? header_.records - length_ : 0;
  }
  // As of the last look.
  bool is_being_written() const { return is_locked_; }
  // Reads again what a live writer changes.
  void refresh();

  // Gives the sound records among the next `most`, and moves `position`, which counts from the
  // oldest. False at the end.
  bool read(std::uint64_t& position, std::size_t most, std::vector<Record>& records,
            Skipped& skipped) const;

 private:
  bool is_sound(const Record& record) const;
  bool is_plausible(std::uint64_t time) const;

  std::filesystem::path path_;
  sharp_trace_header header_{};
  std::uint64_t length_ = 0;  // The records that the file has room for, whether written or not.
  bool is_locked_ = false;
};

}  // namespace sharp::trace
