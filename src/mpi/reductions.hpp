#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "mpi/library.hpp"
#include "mpi/outcome.hpp"

namespace sharp::mpi {

struct Reduction {
  fi_datatype datatype = FI_UINT8;
  fi_op op = FI_NOOP;
  std::size_t element_size = 1;
};

// Translates MPI's predefined datatypes and operations. It knows only the pairs that the standard
// defines, so that MPI is left to judge the rest.
class Reductions {
 public:
  Reductions();

  // Returns `taken`, or why there is no translation. MPI requires all ranks to give the same
  // datatype and op, so all get the same answer.
  Outcome find(MPI_Datatype datatype, MPI_Op op, Reduction& found) const;

  // A datatype that is known here is predefined and has no gaps.
  bool knows(MPI_Datatype datatype) const { return families_.contains(datatype); }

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

  static fi_datatype datatype_of(Family family, MPI_Count size);
  static fi_op op_for(Family family, fi_op op);

  std::unordered_map<MPI_Datatype, Family> families_;
  std::vector<std::pair<MPI_Op, fi_op>> ops_;
};

}  // namespace sharp::mpi
