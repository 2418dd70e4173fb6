#pragma once

#include "reduce/kernels.hpp"

namespace sharp {

// Adds integers of up to 64 bits and real floats of up to 64 bits, compiled for the best
// instruction set that Highway reports.
void install_vector_kernels(KernelTable& table);

}  // namespace sharp
