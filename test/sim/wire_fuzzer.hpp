#pragma once

#include "base/bytes.hpp"

namespace sharp::sim {

// Gives damaged messages to one of the decoders: the engine's, a tagged lane's, or that of shared
// memory. The input says which, and what the damage is. Throws if one hangs, or hands on more
// than it was given; the sanitizers see the rest.
void fuzz_wire(Bytes input);

}  // namespace sharp::sim
