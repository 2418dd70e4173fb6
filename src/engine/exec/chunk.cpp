#include "engine/exec/chunk.hpp"

#include <cstring>

#include "base/copy.hpp"
#include "base/streaming.hpp"

namespace sharp {

void write_bytes(std::byte* target, Bytes data, bool is_streamed) {
  if (target == data.data() || data.empty()) return;
  is_streamed ? stream_bytes(target, data) : copy_short(target, data);
}

void Chunk::begin(const Request& request, std::size_t first, std::size_t count) {
  const PreparedCollective& call = *request.call;
  plan_ = first > 0 && call.later_plan != nullptr ? call.later_plan : &call.chosen->plan;
  parts_ = call.parts;
  // NOLINTNEXTLINE(*-const-cast): the input is never written.
  buffers_ = {const_cast<std::byte*>(request.input), request.output};
  element_size_ = call.element_size;
  offset_ = first * element_size_;
  width_ = count * element_size_;
  section_size_ = plan_->layout.sectioned ? call.section_size : 0;
  frame_size_ = first == 0 ? call.frame_size : 0;
  pitch_ = frame_size_ > 0 ? frame_size_ : width_;
  longer_blocks_ = 0;
  collective_ = call.collective;
  root_ = call.root;
  widen();
  if (const Layout& layout = plan_->layout; !layout.sectioned && layout.blocks > 1) {
    pitch_ = count / layout.blocks * element_size_;
    longer_blocks_ = count % layout.blocks;
  } else if (parts_ != nullptr && frame_size_ == 0 && !plan_->order.empty()) {
    starts_.push_back(0);
    for (const Rank rank : plan_->order) {
      starts_.push_back(starts_.back() + slice_of(parts_->by_rank()[rank]));
    }
  }
}

void Chunk::narrow(Blocks range, std::size_t from, std::size_t to) {
  const std::size_t start = even_offset(range.first);
  const std::size_t size = even_offset(range.first + range.count) - start;
  const std::size_t count = (std::min(to, size) - from) / element_size_;
  starts_.resize(range.first + range.count + 1);
  for (std::size_t block = 0; block <= range.count; ++block) {
    const std::size_t before = block * (count / range.count) + std::min(block, count % range.count);
    starts_[range.first + block] = start + from + before * element_size_;
  }
}

void Chunk::narrow_each(Blocks range, std::size_t from, std::size_t to) {
  starts_.resize(range.first + range.count);
  ends_.resize(starts_.size());
  for (std::uint32_t block = range.first; block < starts_.size(); ++block) {
    const std::size_t start = even_offset(block);
    const std::size_t size = even_offset(block + 1) - start;
    starts_[block] = start + std::min(from, size);
    ends_[block] = start + std::min(to, size);
  }
}

std::size_t Chunk::announced(Place place) const {
  if (!is_pairwise(collective_) || offset_ > 0 || frame_size_ > 0) return 0;
  const Part& part = place.buffer == Buffer::work ? parts_->by_rank()[place.part]
                                                  : part_at(place.buffer, place.blocks.first);
  return part.size > width_ ? part.size : 0;
}

// Only plans over sections copy. Their blocks are contiguous if the chunk is the whole of equal
// sections, and within the work buffer.
void Chunk::copy(Place from, Place to, bool is_streamed) const {
  const bool is_contiguous = parts_ == nullptr ? width_ == section_size_ : from.buffer == to.buffer;
  if (is_contiguous) return write_bytes(address(to), {address(from), size_of(from)}, is_streamed);
  const std::uint32_t end = from.blocks.first + from.blocks.count;
  for (from.blocks.count = to.blocks.count = 1; from.blocks.first < end;
       ++from.blocks.first, ++to.blocks.first) {
    if (frame_size_ > 0) {
      copy_framed(from, to);
    } else {
      write_bytes(address(to), {address(from), size_of(from)}, is_streamed);
    }
  }
}

[[gnu::noinline]] void Chunk::copy_framed(Place from, Place to) const {
  if (to.buffer == Buffer::work) {
    const FrameHead head = part_at(from.buffer, from.blocks.first).size;
    std::byte* frame = address(to);
    std::memset(frame, 0, frame_size_);  // What the buffer held before is not for other ranks.
    std::memcpy(frame, &head, sizeof head);
    copy_bytes(frame + sizeof head, {address(from), size_of(from)});
    return;
  }
  const auto head = load<FrameHead>(address(from));
  if (const std::size_t expected = part_at(to.buffer, to.blocks.first).size; head != expected) {
    throw unequal_parts(collective_ == Collective::scatterv ? root_ : to.blocks.first, "sends",
                        head, expected);
  }
  copy_bytes(address(to), {address(from) + sizeof head, size_of(to)});
}

}  // namespace sharp
