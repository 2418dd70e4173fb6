#include "format.hpp"

#include <fmt/core.h>
#include <sharp/ext.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>

namespace sharp::trace {
namespace {

constexpr std::array kLanes{"self", "shm", "verbs", "ucx", "peer"};
constexpr std::array kTiers{"short", "bcopy", "zcopy"};
constexpr std::array kKinds{"active message", "put", "get", "tagged", "atomic"};
constexpr std::array kDataTypes{"int8",          "uint8",
                                "int16",         "uint16",
                                "int32",         "uint32",
                                "int64",         "uint64",
                                "float",         "double",
                                "float complex", "double complex",
                                "long double",   "long double complex",
                                "int128",        "uint128",
                                "float16",       "bfloat16",
                                "float8_e4m3",   "float8_e5m2"};
constexpr std::array kOps{"min",  "max", "sum",  "prod", "lor",
                          "land", "bor", "band", "lxor", "bxor"};
constexpr std::array kFurtherOps{"minloc", "maxloc", "a user op"};

std::string name_in(const auto& names, std::uint8_t value, std::string_view what) {
  return value < names.size() ? std::string(names[value]) : fmt::format("{} {}", what, value);
}

// With three significant digits, in the largest unit that is not too large.
std::string scaled(std::uint64_t amount, double step, std::span<const char* const> units) {
  auto value = static_cast<double>(amount);
  std::size_t unit = 0;
  for (; value >= step && unit + 1 < units.size(); ++unit) value /= step;
  return value >= 999.5 ? fmt::format("{:.0f} {}", value, units[unit])
                        : fmt::format("{:.3g} {}", value, units[unit]);
}

}  // namespace

std::string lane_name(std::uint8_t lane) {
  return name_in(kLanes, lane, "lane");
}

std::string tier_name(std::uint8_t tier) {
  return name_in(kTiers, tier, "tier");
}

std::string kind_name(std::uint8_t kind) {
  return name_in(kKinds, kind, "kind");
}

std::string collective_name(std::uint8_t collective) {
  const std::optional<Collective> known = collective_numbered(collective);
  return known ? std::string(name(*known)) : fmt::format("collective {}", collective);
}

std::string group_name(std::uint64_t identity) {
  return fmt::format("group {:08x}", identity >> 32);
}

const char* direction_name(std::uint8_t direction) {
  return direction == SHARP_DIRECTION_SEND ? "send" : "receive";
}

std::string describe_call(const sharp_trace_collective& call) {
  std::string text = collective_name(call.collective);
  const Collective collective = collective_numbered(call.collective).value_or(Collective::gather);
  if (is_pairwise(collective)) {  // Members differ in their counts, and are compared by this text.
    text += " of " + name_in(kDataTypes, call.datatype, "type");
  } else if (call.op == SHARP_USER_OP) {
    text += fmt::format(" of {} elements in {} bytes", call.count, call.bytes);
  } else if (collective != Collective::barrier) {
    text += fmt::format(" of {} {}", call.count, name_in(kDataTypes, call.datatype, "of type"));
  }
  if (reduces(collective)) {
    const std::size_t further = call.op - kFirstExtension;
    text += " with " +
            (further < kFurtherOps.size() ? kFurtherOps[further] : name_in(kOps, call.op, "op"));
  }
  if (call.root != SHARP_TRACE_NO_RANK) text += fmt::format(", root {}", call.root);
  return text;
}

std::string format_bytes(std::uint64_t bytes) {
  return scaled(bytes, 1024, std::array{"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}

std::string format_duration(std::uint64_t nanoseconds) {
  return scaled(nanoseconds, 1000, std::array{"ns", "us", "ms", "s"});
}

std::string format_share(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_ranks(const std::set<Rank>& ranks) {
  constexpr int kMostRanges = 12;
  std::string text = ranks.size() == 1 ? "rank" : "ranks";
  int ranges = 0;
  for (auto next = ranks.begin(); next != ranks.end(); ++ranges) {
    if (ranges == kMostRanges) {
      return fmt::format("{} and {} more", text, std::distance(next, ranks.end()));
    }
    const Rank first = *next;
    Rank last = *next++;
    while (next != ranks.end() && *next == last + 1) last = *next++;
    text += fmt::format("{} {}", ranges == 0 ? "" : ",", first);
    if (last > first) text += fmt::format("{}{}", last == first + 1 ? ", " : "-", last);
  }
  return text;
}

std::string printable(std::string_view text) {
  using Json = nlohmann::json;
  std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    if ((byte < ' ' && byte != '\n') || byte == 0x7f) valid[i] = '?';
    // U+0080 to U+009F, which some terminals also obey.
    if (byte == 0xc2 && static_cast<unsigned char>(valid[i + 1]) < 0xa0) valid.replace(i, 2, "?");
  }
  return valid;
}

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  return line;
}

}  // namespace sharp::trace
