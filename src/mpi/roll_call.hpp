#pragma once

#include "mpi/communicators.hpp"

// Barriers that come before the members' first exchange. They warn if they take long, as they do
// for ever if a rank lacks the interposer. Both throw Reported.
namespace sharp::mpi {

// It uses empty messages with the highest tag, which no collective of such a rank can match.
void call_roll_in_init(const Communicator& world);

// For a program that has only sessions. It may have receives posted by now, so this is a
// collective.
void call_roll_at_collective(const Communicator& communicator);

}  // namespace sharp::mpi
