#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>

#include "base/bytes.hpp"
#include "base/copy.hpp"

namespace sharp {

// The caller's own operation, as a kernel. Its function computes inout[i] = in[i] op inout[i].
//
// An operand may be unaligned, and may be the caller's input or another rank's memory, while MPI's
// user functions are free to write to `in`. So the function sees only aligned copies, which are
// made in pieces that stay in the nearest cache.
struct UserOp {
  static std::size_t scratch_size(std::size_t element_size) {
    return 2 * aligned(std::max(kPiece, element_size));
  }

  // As a Kernel, but it folds from the right. `scratch` is aligned, and has scratch_size() bytes.
  void fold(std::byte* out, std::span<const std::byte* const> in, std::size_t size,
            std::size_t element_size, std::byte* scratch) const {
    const std::size_t piece =
        size <= kPiece ? size : std::max<std::size_t>(kPiece / element_size, 1) * element_size;
    const auto lefts = in.first(in.size() - 1);
    const bool is_out_read = std::ranges::find(lefts, out) != lefts.end();
    for (std::size_t at = 0; at < size; at += piece) {
      const std::size_t length = std::min(piece, size - at);
      const bool is_aligned = reinterpret_cast<std::uintptr_t>(out + at) % kAlignment == 0;
      std::byte* sum = is_aligned && !is_out_read ? out + at : scratch + aligned(piece);
      if (sum != in.back() + at) copy_short(sum, {in.back() + at, length});
      for (const std::byte* left : std::views::reverse(lefts)) {
        copy_short(scratch, {left + at, length});
        combine(scratch, sum, length / element_size, context);
      }
      if (sum != out + at) copy_short(out + at, {sum, length});
    }
  }

  void (*combine)(const void* in, void* inout, std::size_t count, void* context) = nullptr;
  void* context = nullptr;

 private:
  static constexpr std::size_t kPiece = 8 * KiB;
  static constexpr std::size_t kAlignment = alignof(std::max_align_t);

  static std::size_t aligned(std::size_t size) {
    return (size + kAlignment - 1) / kAlignment * kAlignment;
  }
};

}  // namespace sharp
