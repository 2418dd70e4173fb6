#pragma once

#include <sharp/trace.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/mapping.hpp"
#include "base/platform.hpp"

namespace sharp {

using Record = sharp_trace_record;

struct TraceOptions {
  std::string folder;  // Empty for no file.
  // Three million records. The file grows as it is used, so only long jobs pay for it.
  std::size_t size = 256 * MiB;
  bool stacks = false;
};

// A process's trace file. It is mapped, so what is written is in the file at once, whatever becomes
// of the process. When it is full it goes round, and overwrites the oldest records that have ended.
//
// Each endpoint reserves a block of it at a time, and writes there without a lock.
class TraceFile : NonMovable {
 public:
  static constexpr std::size_t kBlockRecords = 64;
  static constexpr std::size_t kLeastSize = 64 * KiB;

  struct Block {
    Record* records = nullptr;
    std::uint64_t free = 0;  // A bit for each.
  };

  // This process's file in the folder, which lasts as long as the process. If it cannot be made,
  // warns once and gives null.
  static TraceFile* of_process(Platform& platform, const TraceOptions& options);

  // Throws Error.
  TraceFile(Platform& platform, const TraceOptions& options);

  // Releases a block, and reserves another. The new one has no free record if the file has no room.
  Block exchange(Block used) noexcept;
  void give_back(Block block) noexcept;

  bool holds(const Record* record) const {
    return reinterpret_cast<std::uintptr_t>(record) -
               reinterpret_cast<std::uintptr_t>(header_.get()) <
           header_.get_deleter().size;
  }
  void count_dropped(std::uint64_t records) noexcept;
  void note_poll(std::uint64_t time) noexcept;
  void note_beat() noexcept;
  void note_rank(std::uint32_t rank, std::uint32_t size) noexcept;

 private:
  Record* block(std::size_t index) const {
    return reinterpret_cast<Record*>(header_.get() + 1) + index * kBlockRecords;
  }
  void create(const std::string& folder);
  int extend(std::size_t blocks);
  void grow() noexcept;
  Block clear(std::size_t index);
  void describe_process();
  bool is_current() const;

  Platform* platform_;
  std::string path_;
  Descriptor file_;
  std::unique_ptr<sharp_trace_header, Unmap> header_;

  std::mutex mutex_;
  std::size_t max_blocks_;
  std::size_t blocks_ = 0;  // That the file has.
  std::size_t next_ = 0;
  bool has_gone_round_ = false;
  std::vector<bool> in_use_;
};

}  // namespace sharp
