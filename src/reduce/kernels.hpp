#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "reduce/types.hpp"

namespace sharp {

// Computes out[i] = ((in[0][i] op in[1][i]) op in[2][i]) ... for `count` elements and two or more
// inputs. No buffer needs any alignment, and `out` may be one of the inputs. So may `second_out`,
// which gets a second copy of the result in the same pass unless it is null.
//
// The bits of a result depend on the operands and their order alone, never on the instruction set
// or the element's position:
//  - integers wrap around, and logical operations give 0 or 1;
//  - every NaN that comes out is the same quiet NaN, and the padding of a long double is zero;
//  - minimum and maximum propagate NaN, and put -0 below +0;
//  - 16-bit and 8-bit floats are combined in fp32 and rounded once, to nearest even. Overflow gives
//    infinity, or NaN in E4M3, which has none.
// Floating-point kernels expect the default environment: see DefaultFloatEnvironment.
using Kernel = void (*)(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
                        std::byte* second_out);

class KernelTable {
 public:
  // Chooses the best instruction set that Highway reports at this moment.
  KernelTable() {
    install_vector_kernels();
    install_scalar_kernels();
  }

  // Null where the operation has no meaning for the type.
  Kernel find(DataType type, ReduceOp op) const {
    return kernels_[static_cast<std::size_t>(type)][static_cast<std::size_t>(op)];
  }

  // Fills the row of `type` from Family::kernel<op>(), which gives null for what it lacks.
  template <class Family>
  void install(DataType type) {
    [&]<std::size_t... Op>(std::index_sequence<Op...>) {
      kernels_[static_cast<std::size_t>(type)] = {
          Family::template kernel<static_cast<ReduceOp>(Op)>()...};
    }(std::make_index_sequence<kReduceOps>());
  }

 private:
  // Integers and real floats of up to 64 bits.
  void install_vector_kernels();
  // The types that vector registers do not hold: 128-bit integers, long double and complex numbers.
  void install_scalar_kernels();

  std::array<std::array<Kernel, kReduceOps>, kDataTypes> kernels_{};
};

// The table for this machine.
inline const KernelTable& kernels() {
  static const KernelTable table;
  return table;
}

}  // namespace sharp
