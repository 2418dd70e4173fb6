#include "mpi/settings.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/collective.hpp"
#include "base/digest.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

struct Setting {
  std::string_view variable;
  const char* accepts;
  bool (*parse)(std::string_view value, Settings& into);
};

bool parse_collectives(std::string_view value, Settings& into) {
  into.collectives.reset();
  for (const std::string& item : split(value, ',')) {
    if (item == "all") into.collectives.set();
    if (item.empty() || item == "none" || item == "all") continue;
    const std::optional<Collective> named = find_collective(item);
    if (!named) return false;
    const auto* kind = std::ranges::find(kKindNames, named, find_collective);
    into.collectives.set(static_cast<std::size_t>(kind - kKindNames.begin()));
  }
  return true;
}

constexpr auto kSettings = std::to_array<Setting>({
    {"SHARP_MPI_STRICT", kBooleanSyntax,
     [](std::string_view value, Settings& into) { return parse_boolean(value, into.strict); }},
    {"SHARP_MPI_REPORT", kBooleanSyntax,
     [](std::string_view value, Settings& into) { return parse_boolean(value, into.report); }},
    {"SHARP_MPI_COLLECTIVES",
     "all, none, or a list of barrier, bcast, allreduce, reduce, reduce_scatter_block, allgather, "
     "gather, scatter and alltoall",
     parse_collectives},
    {"SHARP_MPI_JOIN_AFTER", "a number of calls, such as 0 or 1000",
     [](std::string_view value, Settings& into) {
       return parse_number<std::uint64_t>(value, 0, INT64_MAX, into.join_after);
     }},
    {"SHARP_MPI_DEVICE_MEMORY", "auto, yes or no",
     [](std::string_view value, Settings& into) {
       return to_lower(value) == "auto" || parse_boolean(value, into.device_memory.emplace());
     }},
});

void apply_setting(std::string_view variable, std::string_view value, Settings& into) {
  const auto* setting = std::ranges::find(kSettings, variable, &Setting::variable);
  if (setting == kSettings.end()) {
    std::array<std::string_view, kSettings.size()> known;
    std::ranges::transform(kSettings, known.begin(), &Setting::variable);
    into.unknown = describe_unknown(variable, known);
  } else if (!value.empty() && !setting->parse(value, into) && into.mistake.empty()) {
    into.mistake = describe_invalid(variable, value, setting->accepts);
  }
}

}  // namespace

Settings Settings::read() {
  Settings settings;
  for (const auto& [variable, value] : read_environment("SHARP_MPI_")) {
    apply_setting(variable, trim(value), settings);
  }

  // The calls before a join would have MPI's order of reduction. The provider judges a bad value.
  const char* value = std::getenv("FI_SHARP_REPRODUCIBLE");  // NOLINT(*-mt-unsafe)
  bool reproducible = false;
  if (value != nullptr && parse_boolean(value, reproducible) && reproducible) {
    settings.join_after = 0;
  }
  return settings;
}

std::uint64_t Settings::digest() const {
  return Digest().add(collectives.to_ulong()).add(join_after).value();
}

}  // namespace sharp::mpi
