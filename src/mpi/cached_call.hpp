#pragma once

#include <sharp/ext.h>

#include <memory>

#include "mpi/operand.hpp"
#include "mpi/reductions.hpp"

namespace sharp::mpi {

// A reduction or a broadcast has its one count and datatype in both buffers.
struct Call {
  Collective kind{};
  MPI_Comm comm{};
  Buffer send{};
  Buffer receive{};
  int root = 0;
  MPI_Op op{};
};

struct ReleasePrepared {
  const sharp_ops_ep* ops;
  fid_ep* ep;

  void operator()(sharp_prepared* prepared) const { ops->release(ep, prepared); }
};
using Prepared = std::unique_ptr<sharp_prepared, ReleasePrepared>;

// A call that went to the provider as it was: predefined datatypes, in host memory. Programs repeat
// their calls, and reading the arguments afresh takes longer than a short collective. Nothing is
// ever cached of a datatype or an op that the program can free.
struct CachedCall {
  // Whether `other` differs from it in its addresses at most. If so, gives those for the provider.
  [[gnu::always_inline]] bool matches(const Call& other, const void*& input, void*& output) const {
    if (other.comm != call.comm) return false;
    if (other.kind == Collective::barrier) return true;
    if (other.send.count != call.send.count || other.send.type != call.send.type ||
        other.receive.count != call.receive.count || other.receive.type != call.receive.type ||
        other.root != call.root || other.op != call.op) {
      return false;
    }

    input = other.send.address;
    const void* result = other.receive.address;
    if (is_in_place) {
      const bool scatters = other.kind == Collective::scatter;
      if ((scatters ? result : input) != MPI_IN_PLACE) return false;
      input = result = scatters ? input : result;
    }
    output = const_cast<void*>(result);  // NOLINT(*-const-cast): it was given as a void*.
    return (sections.input == 0 || is_address(input)) &&
           (sections.output == 0 || is_address(result));
  }

  static bool is_address(const void* address) {
    return address != MPI_BOTTOM && address != MPI_IN_PLACE;
  }

  Call call{};  // Its null communicator matches no call, until one has been cached.
  bool is_in_place = false;
  Sections sections{};
  Prepared prepared{};
  // These also serve a call that differs only in its count or root.
  Reduction reduction{};
  MPI_Datatype last_type{};
  MPI_Count last_type_size = 0;
};

}  // namespace sharp::mpi
