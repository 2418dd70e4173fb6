#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "harness.hpp"

// The datatypes and ops that the twins use.
namespace sharp::test {

// A way to lay out one unit of data. Layouts of ints have six to a unit, so any two of them match.
struct Layout {
  MPI_Datatype type = MPI_INT;
  int count = 6;  // The elements in a unit.
};

// Predefined and derived ones, which last until MPI ends. User ops know them all.
const std::vector<Layout>& int_layouts();

struct Element {
  std::string name;
  MPI_Datatype type;
  std::vector<MPI_Op> ops;
  // Stores a value for which any order of reduction is exact, and leaves any padding alone.
  void (*store)(std::byte* to, unsigned random);
};

// Each predefined type with the ops that the standard defines on it.
std::vector<Element> scalar_elements();
std::vector<Element> pair_elements();

// An op on each int of a datatype. It fails on a handle that `teach_user_ops` has not been given.
// `is_wide` asks for MPI_Op_create_c, where the ABI has it.
MPI_Op make_user_op(bool commutes, bool is_wide = false);
void teach_user_ops(MPI_Datatype type);

// The ops are given addresses relative to MPI_BOTTOM, on which pointers allow no arithmetic.
inline std::byte* displaced(const void* address, MPI_Aint bytes) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<MPI_Aint>(address) + bytes);
}

MPI_Aint extent_of(MPI_Datatype type);

}  // namespace sharp::test
