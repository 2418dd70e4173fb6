#pragma once

#include <array>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"

// Asks MPI how a datatype was made. The constructors throw Reported.
namespace sharp::mpi {

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
    const Library& mpi = library();
    // The older call is an error on a type that was made with large counts.
    if (mpi.Type_get_envelope_c != nullptr) {
      check(mpi.Type_get_envelope_c(type, &integers, &addresses, &large_counts, &types, &combiner));
      return;
    }
    std::array<int, 3> counts{};
    check(mpi.Type_get_envelope(type, counts.data(), &counts[1], &counts[2], &combiner));
    integers = counts[0];
    addresses = counts[1];
    types = counts[2];
  }

  bool is_predefined() const {
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
           combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
  }

  int combiner = 0;
  MPI_Count integers = 0;
  MPI_Count addresses = 0;
  MPI_Count large_counts = 0;
  MPI_Count types = 0;
};

// The arguments that a derived type was made with.
struct Contents : NonMovable {
  Contents(MPI_Datatype type, const Envelope& of) : types(static_cast<std::size_t>(of.types)) {
    const Library& mpi = library();
    std::vector<int> integers(static_cast<std::size_t>(of.integers));
    std::vector<MPI_Aint> addresses(static_cast<std::size_t>(of.addresses));
    numbers.resize(static_cast<std::size_t>(of.large_counts));
    check(of.large_counts > 0
              ? mpi.Type_get_contents_c(type, of.integers, of.addresses, of.large_counts, of.types,
                                        integers.data(), addresses.data(), numbers.data(),
                                        types.data())
              : mpi.Type_get_contents(type, static_cast<int>(of.integers),
                                      static_cast<int>(of.addresses), static_cast<int>(of.types),
                                      integers.data(), addresses.data(), types.data()));
    // Only the constructors of arrays take integers before their large counts.
    const int leading = of.combiner == MPI_COMBINER_SUBARRAY ? 1
                        : of.combiner == MPI_COMBINER_DARRAY ? 3
                                                             : 0;
    numbers.insert(numbers.begin(), integers.begin(), integers.begin() + leading);
    numbers.insert(numbers.end(), integers.begin() + leading, integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
  }
  ~Contents() {
    for (MPI_Datatype type : types) {
      try {
        if (!Envelope(type).is_predefined()) library().Type_free(&type);
      } catch (const Reported&) {  // NOLINT(*-empty-catch): MPI has just given out the handle.
      }
    }
  }

  std::vector<MPI_Count> numbers;  // In the order of the constructor's arguments.
  std::vector<MPI_Datatype> types;
};

}  // namespace sharp::mpi
