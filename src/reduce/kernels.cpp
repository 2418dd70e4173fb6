#include "reduce/kernels.hpp"

#include "reduce/scalar_kernels.hpp"
#include "reduce/vector_kernels.hpp"

namespace sharp {

KernelTable::KernelTable() {
  install_vector_kernels(*this);
  install_scalar_kernels(*this);
}

}  // namespace sharp
