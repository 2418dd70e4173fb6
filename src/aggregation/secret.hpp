#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace sharp::aggregation {

// What a job and its aggregators share. Any number of threads may use one at once.
class Secret {
 public:
  using Proof = std::array<std::byte, 32>;

  static constexpr std::size_t kLeastSize = 16;
  static constexpr std::size_t kMostSize = 4 * KiB;

  // From a private file, without the white space around it. The path is FI_SHARP_SECRET_FILE's, and
  // empty if that is not set. Throws Error, which says how to make or mend the file.
  static Secret read(const std::string& path);

  // It loads OpenSSL's libcrypto, and throws Error without it.
  explicit Secret(std::string_view key);
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = delete;
  ~Secret();

  // HMAC-SHA-256.
  Proof prove(Bytes message) const;
  // In constant time.
  bool verify(Bytes message, Bytes proof) const;

 private:
  std::string key_;
};

}  // namespace sharp::aggregation
