#pragma once

#include <sharp/ext.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "mpi/datatype.hpp"
#include "mpi/outcome.hpp"

namespace sharp::mpi {

// The first three are as in sharp_collective.
struct Reduction {
  int op = FI_NOOP;
  fi_datatype datatype = FI_UINT8;
  fi_datatype index_datatype = FI_INT32;
  Datatype elements{};
};

// Translates MPI's datatypes and operations. Of a predefined operation it knows only the datatypes
// that the standard defines it for, so that MPI is left to judge the rest.
class Reductions {
 public:
  Reductions();

  // Returns `taken`, or why there is no translation. MPI requires all ranks to give the same
  // datatype and op, so all get the same answer.
  Outcome find(MPI_Datatype datatype, MPI_Op op, Reduction& found) const;

  // Returns false if it is no datatype. Throws Reported.
  bool describe(MPI_Datatype datatype, Datatype& found) const;

 private:
  enum class Family : std::uint8_t {
    c_signed,
    c_unsigned,
    fortran_integer,
    floating,
    long_floating,
    complex,
    long_complex,
    c_logical,
    fortran_logical,
    byte,
  };

  Outcome find_pair(MPI_Datatype datatype, int op, Reduction& found) const;
  static fi_datatype datatype_of(Family family, MPI_Count size);
  static fi_op op_for(Family family, fi_op op);

  std::unordered_map<MPI_Datatype, Family> families_;
  std::vector<std::pair<MPI_Op, int>> ops_;  // FI_NOOP for those that are not for reductions.
  std::unordered_map<MPI_Datatype, Reduction> pairs_;
};

}  // namespace sharp::mpi
