#pragma once

#include <charconv>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform.hpp"

// Readers of the values that people type into settings. All ignore case and surrounding spaces.
namespace sharp {

// The process's variables whose names start with `prefix`.
Environment read_environment(std::string_view prefix);

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

// Lower-cased, trimmed items. Empty ones are kept.
std::vector<std::string> split(std::string_view text, char separator);
// The same for commas, of which stray ones do no harm.
std::vector<std::string> list_items(std::string_view text);

// A whole number from `min` to `max`. The text must be trimmed.
template <class Number>
bool parse_number(std::string_view text, Number min, Number max, Number& into) {
  const char* end = std::to_address(text.end());
  const auto [rest, error] = std::from_chars(std::to_address(text.begin()), end, into);
  return error == std::errc() && rest == end && into >= min && into <= max;
}

inline constexpr const char* kBooleanSyntax = "1, yes, true or on, or 0, no, false or off";
bool parse_boolean(std::string_view text, bool& into);

// "0-3,8", with none above `highest`. They come out in ascending order.
bool parse_core_list(std::string_view text, unsigned highest, std::vector<unsigned>& into);

// "512", "64k", "64KB", "1.5MiB". All units are powers of 1024.
std::optional<std::size_t> parse_size(std::string_view text);

// "500ms", "30s", "5m", "1.5h". A bare number is seconds.
std::optional<Duration> parse_duration(std::string_view text);

// In bits a second: "400mbit", "25Gb/s", "2.5 Gbps", "100G", "12.5GB/s". Units are powers of 1000.
// Here case matters, since a capital B stands for bytes.
std::optional<std::uint64_t> parse_rate(std::string_view text);

// What a user is told of a mistake in a setting.
std::string describe_invalid(std::string_view variable, std::string_view value,
                             std::string_view syntax);
std::string describe_unknown(std::string_view variable, std::span<const std::string_view> known);

}  // namespace sharp
