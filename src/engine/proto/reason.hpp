#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace sharp {

// Why something failed, in a form that can go on the wire.
class Reason {
 public:
  Reason() = default;
  explicit Reason(std::string_view text) { text.copy(text_.data(), text_.size()); }

  std::string_view text() const { return {text_.begin(), std::ranges::find(text_, '\0')}; }

 private:
  std::array<char, 240> text_{};
};

}  // namespace sharp
