#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace sharp {

// The return addresses of the calling thread.
class Stack {
 public:
  Stack();

  std::uint64_t digest() const;
  // As sharp_trace_collective::stack has it, without the frames of this library. It names files and
  // offsets only, which leaves the slow search for symbols to the reader.
  std::string describe() const;

 private:
  static constexpr std::size_t kMaxFrames = 48;

  std::array<void*, kMaxFrames> frames_;
  std::size_t count_;
};

}  // namespace sharp
