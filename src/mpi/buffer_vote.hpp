#pragma once

#include "mpi/interposer.hpp"

// Only its own rank sees that a buffer is on a device, or too long to pack, and yet all must make
// the same choice for a call. Any rank can stage a CUDA buffer or pack a layout by itself, so
// taking the call is right without agreement. Handing it back takes a vote, and whether there is
// one depends only on what all the ranks know.
namespace sharp::mpi {

// Whether a call with these counts and datatypes may have a vote, wherever its buffers are.
bool may_need_vote(const PreparedCall& prepared, const Communicator& communicator);

// Returns the same on all ranks, for a call that may need a vote. Throws Failure or Reported.
Outcome agree_on_buffers(const PreparedCall& prepared, Communicator& communicator,
                         Interposer& interposer);

}  // namespace sharp::mpi
