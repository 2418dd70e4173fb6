#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "engine/exec/prepared_collective.hpp"

namespace sharp {

// Where the blocks of one chunk are, and how long each is.
//
// Without parts, blocks are equal but for a remainder. With parts, a block of the caller's has what
// its part has in the chunk's slice, and the work buffer is laid out in one of three ways:
//  - in frames of a fixed size, in the first chunk of a collective that has those;
//  - without gaps, if the plan has an order in which it bundles parts;
//  - otherwise with room for a whole slice in each block, and each step names the part in it.
class Chunk {
 public:
  // It is `count` elements from `first`, of the vector or of every section.
  void begin(const Request& request, std::size_t first, std::size_t count);

  const Plan& plan() const { return *plan_; }
  std::size_t work_size() const { return work_offset(plan_->work_blocks); }
  void set_work(std::byte* work) { buffers_[index(Buffer::work)] = work; }

  std::size_t size_of(Place place) const {
    const auto [first, count] = place.blocks;
    if (parts_ != nullptr && place.buffer != Buffer::work) {
      return slice_of(part_at(place.buffer, first));
    }
    if (parts_ != nullptr && frame_size_ == 0 && starts_.empty()) {
      return slice_of(parts_->by_rank()[place.part]);
    }
    return (ends_.empty() ? work_offset(first + count) : ends_[first + count - 1]) -
           work_offset(first);
  }

  std::byte* address(Place place) const {
    std::byte* start = buffers_[index(place.buffer)];
    const std::uint32_t block = place.blocks.first;
    if (place.buffer == Buffer::work) return start + work_offset(block);
    if (parts_ == nullptr) {
      return start + offset_ + (section_size_ > 0 ? block * section_size_ : work_offset(block));
    }
    const Part& part = part_at(place.buffer, block);
    return part.size > offset_ ? start + part.offset + offset_ : start;
  }

  bool is_first() const { return offset_ == 0; }
  std::size_t end() const { return offset_ + width_; }  // In bytes of the vector.

  // For a plan without sections. Until widen(), the blocks of `range` stand for a part of what they
  // did, and no others may be named. The first takes the bytes from `from` to `to` of the range,
  // and cuts those into blocks anew. The second takes them from each block.
  void narrow(Blocks range, std::size_t from, std::size_t to);
  void narrow_each(Blocks range, std::size_t from, std::size_t to);
  void widen() {
    starts_.clear();
    ends_.clear();
  }

  // After the first chunk, a part that has ended has no more messages.
  bool omits(std::size_t size) const { return size == 0 && parts_ != nullptr && offset_ > 0; }
  // The size that a message has to announce, or 0: see Signature::announcing.
  std::size_t announced(Place place) const;

  // Throws Error if a frame shows that its sender has another count.
  void copy(Place from, Place to, bool is_streamed) const;

 private:
  static constexpr std::size_t index(Buffer buffer) { return static_cast<std::size_t>(buffer); }

  const Part& part_at(Buffer buffer, std::uint32_t block) const {
    return (buffer == Buffer::input ? parts_->input : parts_->output)[block];
  }
  std::size_t slice_of(const Part& part) const {
    return std::min(part.size - std::min(part.size, offset_), width_);
  }
  std::size_t work_offset(std::uint32_t block) const {
    return starts_.empty() ? even_offset(block) : starts_[block];
  }
  std::size_t even_offset(std::uint32_t block) const {
    return block * pitch_ + std::min<std::size_t>(block, longer_blocks_) * element_size_;
  }
  void copy_framed(Place from, Place to) const;

  const Plan* plan_ = nullptr;
  const Parts* parts_ = nullptr;
  std::array<std::byte*, 3> buffers_{};  // By Buffer.
  // These are in bytes.
  std::size_t offset_ = 0;        // From the start of the vector or of a section.
  std::size_t width_ = 0;         // Of the slice.
  std::size_t pitch_ = 0;         // Of a block of the work buffer.
  std::size_t section_size_ = 0;  // 0 if the plan has no sections.
  std::size_t frame_size_ = 0;
  std::size_t element_size_ = 0;
  std::size_t longer_blocks_ = 0;  // The first so many have one more element.
  Collective collective_{};
  Rank root_ = 0;
  std::vector<std::size_t>
      starts_;  // Of the blocks of a bundle or of a narrowed range, and then its end.
  std::vector<std::size_t> ends_;  // Of blocks that have gaps between them.
};

// It may be asked to write data onto itself.
void write_bytes(std::byte* target, Bytes data, bool is_streamed);

}  // namespace sharp
