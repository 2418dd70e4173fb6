#pragma once

#include <span>
#include <vector>

#include "mpi/library.hpp"

namespace sharp::mpi {

// The ranks in `to` of these members of `from`, or MPI_UNDEFINED. Throws Reported.
inline std::vector<int> translate_ranks(MPI_Comm from, std::span<const int> ranks, MPI_Comm to) {
  const Library& mpi = library();
  std::vector<int> translated(ranks.size());
  MPI_Group source{};
  MPI_Group target{};
  check(mpi.Comm_group(from, &source));
  check(mpi.Comm_group(to, &target));
  check(mpi.Group_translate_ranks(source, static_cast<int>(ranks.size()), ranks.data(), target,
                                  translated.data()));
  check(mpi.Group_free(&source));
  check(mpi.Group_free(&target));
  return translated;
}

}  // namespace sharp::mpi
