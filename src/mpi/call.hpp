#pragma once

#include <array>
#include <cstddef>

#include "mpi/forwarding.hpp"
#include "mpi/functions.hpp"

namespace sharp::mpi {

// The arguments of any collective function, followed by zeros.
using Arguments = std::array<Word, 11>;

// A buffer as MPI's calls describe it.
struct Buffer {
  const void* address = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type{};
};

// The arrays that give each rank its own part of a buffer. Those that the function lacks are null.
struct PartArrays {
  // Whether the program has given all that the function takes.
  bool are_given(const BufferPositions& at) const {
    return (at.counts == kAbsent || counts != nullptr) &&
           (at.displacements == kAbsent || displacements != nullptr) &&
           (at.types == kAbsent || types != nullptr);
  }
  MPI_Count count(std::size_t rank) const {
    return are_large ? static_cast<const MPI_Count*>(counts)[rank]
                     : static_cast<const int*>(counts)[rank];
  }
  MPI_Aint displacement(std::size_t rank) const {
    if (displacements == nullptr) return 0;
    return are_large ? static_cast<const MPI_Aint*>(displacements)[rank]
                     : static_cast<const int*>(displacements)[rank];
  }
  MPI_Datatype type(std::size_t rank) const {
    return from_fortran != nullptr ? from_fortran(static_cast<const int*>(types)[rank])
                                   : static_cast<const MPI_Datatype*>(types)[rank];
  }

  const void* counts = nullptr;
  const void* displacements = nullptr;
  const void* types = nullptr;
  bool are_large = false;
  MPI_Datatype (*from_fortran)(int) = nullptr;  // Null if `types` are C's handles.
};

// A call of a collective function. Arguments that the function lacks are zero.
struct Call {
  [[gnu::always_inline]] Call(Function called, const Arguments& arguments) : function(called) {
    const KindInfo& at = info(function.kind);
    const auto word = [&](Position position) __attribute__((always_inline)) {
      return position == kAbsent ? Word{} : arguments[static_cast<std::size_t>(position)];
    };
    const auto read = [&](const BufferPositions& of, Buffer& buffer,
                          PartArrays& parts) __attribute__((always_inline)) {
      buffer = {from_word<const void*>(word(of.address)),
                function.has_large_counts ? from_word<MPI_Count>(word(of.count))
                                          : from_word<int>(word(of.count)),
                from_word<MPI_Datatype>(word(of.type))};
      parts = {from_word<const void*>(word(of.counts)),
               from_word<const void*>(word(of.displacements)),
               from_word<const void*>(word(of.types)), function.has_large_counts};
    };
    read(at.send, send, send_parts);
    read(at.receive, receive, receive_parts);
    comm = from_word<MPI_Comm>(word(at.comm));
    root = from_word<int>(word(at.root));
    op = from_word<MPI_Op>(word(at.op));
    if (function.form != Form::blocking) {
      request = from_word<MPI_Request*>(arguments[function.arity() - 1]);
    }
  }

  Function function;
  MPI_Comm comm{};
  Buffer send;
  Buffer receive;
  int root = 0;
  MPI_Op op{};
  PartArrays send_parts;
  PartArrays receive_parts;
  MPI_Request* request = nullptr;
};

}  // namespace sharp::mpi
