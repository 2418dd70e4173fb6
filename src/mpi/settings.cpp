#include "mpi/settings.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/collective.hpp"
#include "base/digest.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

// A name is that of the blocking form, with or without MPI_, or else libfabric's. So reduce_scatter
// stands for both MPI_Reduce_scatter and MPI_Reduce_scatter_block.
bool select_collective(std::string_view typed, std::bitset<kOffloadedKinds>& into) {
  std::string name = bare_name(typed);
  if (name == "broadcast") name = "bcast";
  if (name == "reduce_scatter") into.set(index(Kind::reduce_scatter_block));
  for (std::size_t kind = 0; kind < kOffloadedKinds; ++kind) {
    if (name != to_lower(kKindInfo[kind].name)) continue;
    into.set(kind);
    return true;
  }
  return false;
}

bool parse_collectives(std::string_view value, std::bitset<kOffloadedKinds>& into) {
  into.reset();
  for (const std::string& item : split(value, ',')) {
    if (item == "all") into.set();
    if (item.empty() || item == "none" || item == "all") continue;
    if (!select_collective(item, into)) return false;
  }
  return true;
}

bool parse_device_memory(std::string_view value, std::optional<DeviceMemory>& into) {
  if (to_lower(value) == "cuda") into = DeviceMemory::cuda;
  if (into || to_lower(value) == "auto") return true;
  bool is_possible = false;
  if (!parse_boolean(value, is_possible)) return false;
  into = is_possible ? DeviceMemory::any : DeviceMemory::none;
  return true;
}

bool parse_calls(std::string_view value, std::uint64_t& into) {
  return parse_number<std::uint64_t>(value, 0, INT64_MAX, into);
}

}  // namespace

Settings Settings::read() {
  Settings settings;
  Environment unread = read_environment("SHARP_MPI_");
  std::vector<std::string_view> known;
  const auto take = [&](const char* variable, const char* syntax, auto parse, auto& into) {
    known.emplace_back(variable);
    const auto entry = unread.extract(variable);
    const std::string_view value = entry ? trim(entry.mapped()) : "";
    if (value.empty() || parse(value, into) || !settings.invalid.empty()) return;
    settings.invalid = describe_invalid(variable, value, syntax);
  };
  take("SHARP_MPI_COLLECTIVES",
       "all, none, or a list of barrier, bcast, allreduce, reduce, reduce_scatter_block, "
       "reduce_scatter, scan, exscan, allgather, allgatherv, gather, gatherv, scatter, scatterv, "
       "alltoall, alltoallv and alltoallw",
       parse_collectives, settings.collectives);
  take("SHARP_MPI_DEVICE_MEMORY", "auto, cuda, yes or no", parse_device_memory,
       settings.device_memory);
  take("SHARP_MPI_JOIN_AFTER", "a number of calls, such as 0 or 1000", parse_calls,
       settings.join_after);
  take("SHARP_MPI_REPORT", kBooleanSyntax, parse_boolean, settings.report);
  take("SHARP_MPI_STRICT", kBooleanSyntax, parse_boolean, settings.strict);
  if (!unread.empty()) settings.unknown = describe_unknown(unread.rbegin()->first, known);

  // Calls before a join would be reduced in MPI's order, so reproducible results need a join at
  // the first call. An invalid value is left for the provider to report.
  const char* value = std::getenv("FI_SHARP_REPRODUCIBLE");  // NOLINT(*-mt-unsafe)
  bool reproducible = false;
  if (value != nullptr && parse_boolean(value, reproducible) && reproducible) {
    settings.join_after = 0;
  }
  const char* trace = std::getenv("FI_SHARP_TRACE");  // NOLINT(*-mt-unsafe)
  settings.is_traced = trace != nullptr && *trace != '\0';
  return settings;
}

std::uint64_t Settings::digest() const {
  return Digest().add(collectives.to_ulong()).add(join_after).value();
}

}  // namespace sharp::mpi
