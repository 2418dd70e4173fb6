#pragma once

#include <cfenv>

#include "base/non_movable.hpp"

#ifdef __x86_64__
#include <fpu_control.h>
#include <xmmintrin.h>
#endif

namespace sharp {

// Holds the thread in the default floating-point environment while it lives. Ranks that compute
// the same sum must round alike, even if one has loaded a library that flushes subnormals or has
// changed its rounding mode; and a program that traps on overflow must not die in our kernels.
class DefaultFloatEnvironment : NonMovable {
 public:
  explicit DefaultFloatEnvironment(bool needed) : replaced_(needed && !is_default()) {
    if (replaced_) [[unlikely]] {
      std::fegetenv(&saved_);
      std::fesetenv(FE_DFL_ENV);
    }
  }

  ~DefaultFloatEnvironment() {
    if (replaced_) [[unlikely]] {
      std::fesetenv(&saved_);
    }
  }

 private:
  // Swapping the environment takes longer than a short allreduce, so look first where we can.
  static bool is_default() {
#ifdef __x86_64__
    constexpr unsigned kStatusFlags = 0x3f;
    constexpr unsigned kDefaultControl = 0x1f80;
    fpu_control_t x87 = 0;
    _FPU_GETCW(x87);
    return (_mm_getcsr() & ~kStatusFlags) == kDefaultControl && x87 == _FPU_DEFAULT;
#else
    return false;
#endif
  }

  bool replaced_;
  std::fenv_t saved_;
};

}  // namespace sharp
