#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace sharp {

// The number in fi_collective_op of the collective that a person has named. It takes libfabric's
// names and MPI's, in any case, and with or without fi_ or MPI_ in front.
inline std::optional<std::size_t> find_collective(std::string_view typed) {
  constexpr std::array<std::array<std::string_view, 2>, 9> kNames{{
      {"barrier", "barrier"},
      {"broadcast", "bcast"},
      {"alltoall", "alltoall"},
      {"allreduce", "allreduce"},
      {"allgather", "allgather"},
      {"reduce_scatter", "reduce_scatter_block"},
      {"reduce", "reduce"},
      {"scatter", "scatter"},
      {"gather", "gather"},
  }};
  std::string name(typed);
  for (char& c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (c == '-') c = '_';
  }
  if (name.starts_with("mpi_") || name.starts_with("fi_")) name.erase(0, name.find('_') + 1);
  for (std::size_t number = 0; number < kNames.size(); ++number) {
    if (std::ranges::count(kNames[number], name) > 0) return number;
  }
  return std::nullopt;
}

}  // namespace sharp
