#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

namespace sharp {

// What FI_SHARP_SINGLE_COPY sets.
struct SingleCopyOptions {
  enum class Use : std::uint8_t { never, not_by_default, if_safe, asked_for };

  Use use = Use::if_safe;
  std::size_t threshold = 1 * MiB;  // Of a call's count, in bytes.
};

// How a lane within a host copies.
struct CopyOptions {
  SingleCopyOptions single_copy{};
  bool may_stream = false;  // Past the caches.
};

}  // namespace sharp
