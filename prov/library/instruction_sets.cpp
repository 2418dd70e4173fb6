// The two functions that the kernels need of libhwy, so that the engine need not load it. That of
// Highway 1.0 calibrates a timer as it loads, which every process would wait milliseconds for.

#include <hwy/targets.h>

#include <cstdint>

namespace hwy {

// NOLINTBEGIN(readability-identifier-naming)
std::int64_t SupportedTargets() {
  std::int64_t targets = HWY_SCALAR | HWY_EMU128;
  if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul")) return targets;
  if (__builtin_cpu_supports("x86-64-v2")) targets |= HWY_SSE4;
  if (__builtin_cpu_supports("x86-64-v3")) targets |= HWY_AVX2;
  if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
  return targets;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hwy
