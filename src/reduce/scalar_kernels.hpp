#pragma once

#include "reduce/kernels.hpp"

namespace sharp {

// Adds the types that vector lanes do not hold: 128-bit integers, long double and complex numbers.
void install_scalar_kernels(KernelTable& table);

}  // namespace sharp
