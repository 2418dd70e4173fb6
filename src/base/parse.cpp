#include "base/parse.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <memory>
#include <numeric>

namespace sharp {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

constexpr double kKibi = 1024;
constexpr double kMebi = 1024 * kKibi;
constexpr double kGibi = 1024 * kMebi;

constexpr auto kSizeUnits = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"k", kKibi},
                                                 {"kb", kKibi},
                                                 {"kib", kKibi},
                                                 {"m", kMebi},
                                                 {"mb", kMebi},
                                                 {"mib", kMebi},
                                                 {"g", kGibi},
                                                 {"gb", kGibi},
                                                 {"gib", kGibi}});

constexpr auto kTimeUnits = std::to_array<Unit>({{"", 1e9},
                                                 {"ns", 1},
                                                 {"us", 1e3},
                                                 {"ms", 1e6},
                                                 {"s", 1e9},
                                                 {"sec", 1e9},
                                                 {"m", 60e9},
                                                 {"min", 60e9},
                                                 {"h", 3600e9}});

constexpr auto kRatePrefixes =
    std::to_array<Unit>({{"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}});

std::optional<std::int64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  text = trim(text);
  double number = 0;
  const char* end = std::to_address(text.end());
  const auto [rest, error] =
      std::from_chars(std::to_address(text.begin()), end, number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;

  const auto unit = std::ranges::find(units, to_lower(trim({rest, end})), &Unit::name);
  if (unit == units.end()) return std::nullopt;
  const double value = number * unit->scale;
  const bool in_range = value >= 0 && value < 0x1p62;  // False for NaN too.
  if (!in_range) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  return *std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
    return edit_distance(to_lower(word), to_lower(candidate));
  });
}

}  // namespace

Environment read_environment(std::string_view prefix) {
  Environment found;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with(prefix) && equals != std::string_view::npos) {
      found.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return found;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {  // Not std::tolower, which follows the host program's locale.
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> items;
  while (true) {
    const std::size_t end = text.find(separator);
    items.push_back(to_lower(trim(text.substr(0, end))));
    if (end == std::string_view::npos) return items;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string> list_items(std::string_view text) {
  std::vector<std::string> items = split(text, ',');
  std::erase(items, "");
  return items;
}

bool parse_core_list(std::string_view text, unsigned highest, std::vector<unsigned>& into) {
  for (const std::string& item : list_items(text)) {
    const std::vector<std::string> ends = split(item, '-');
    unsigned first = 0;
    unsigned last = 0;
    if (ends.size() > 2 || !parse_number(ends.front(), 0U, highest, first) ||
        !parse_number(ends.back(), first, highest, last)) {
      return false;
    }
    while (first <= last) into.push_back(first++);
  }
  std::ranges::sort(into);
  return true;
}

bool parse_boolean(std::string_view text, bool& into) {
  constexpr auto kYes = std::to_array<std::string_view>({"1", "y", "yes", "t", "true", "on"});
  constexpr auto kNo = std::to_array<std::string_view>({"0", "n", "no", "f", "false", "off"});
  const std::string word = to_lower(trim(text));
  into = std::ranges::count(kYes, word) > 0;
  return into || std::ranges::count(kNo, word) > 0;
}

std::optional<std::size_t> parse_size(std::string_view text) {
  const auto bytes = parse_quantity(text, kSizeUnits);
  return bytes ? std::optional(static_cast<std::size_t>(*bytes)) : std::nullopt;
}

std::optional<Duration> parse_duration(std::string_view text) {
  const auto count = parse_quantity(text, kTimeUnits);
  return count ? std::optional(Duration(*count)) : std::nullopt;
}

std::optional<std::uint64_t> parse_rate(std::string_view text) {
  text = trim(text);
  const bool is_in_bytes = text.ends_with("B/s") || text.ends_with("Bps");
  const std::string lower = to_lower(text);
  std::string_view rest = lower;
  for (const std::string_view unit : {"bit/s", "bits/s", "b/s", "bps", "bit", "bits", "be", "b"}) {
    if (rest.size() == lower.size() && rest.ends_with(unit)) rest.remove_suffix(unit.size());
  }
  const std::optional<std::int64_t> rate = parse_quantity(rest, kRatePrefixes);
  if (!rate || *rate > INT64_MAX / 8) return std::nullopt;
  return static_cast<std::uint64_t>(*rate) * (is_in_bytes ? 8 : 1);
}

std::string describe_invalid(std::string_view variable, std::string_view value,
                             std::string_view syntax) {
  return fmt::format("{}=\"{}\" is not valid: it takes {}", variable, value, syntax);
}

std::string describe_unknown(std::string_view variable, std::span<const std::string_view> known) {
  return fmt::format("{} is not a setting and is ignored; the nearest is {}", variable,
                     nearest(variable, known));
}

}  // namespace sharp
