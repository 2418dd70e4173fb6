#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace sharp {

// The fastest way to copy 2 KiB or more between the caches of two cores. On AMD's processors that
// is not left to glibc, whose use of `rep movsb` there differs between its releases.
enum class CopyMethod : std::uint8_t {
  library,
  // Up to Zen 4. On Zen 3, `rep movsb` is ten times slower if the target is a few bytes further
  // into its page than the source, as malloc's buffers are against shared memory.
  vectors,
  // `rep movsb`, from Zen 5. Into lines that another L3 cache holds, it is three times as fast as
  // vectors, and faster than non-temporal stores too.
  string,
};

// `signature` is EAX of CPUID's leaf 1.
constexpr CopyMethod copy_method_on_amd(std::uint32_t signature) {
  constexpr std::uint32_t kZen5 = 0x1a;
  const std::uint32_t family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  return family >= kZen5 ? CopyMethod::string : CopyMethod::vectors;
}

inline CopyMethod copy_method() {
#ifdef __x86_64__
  static const CopyMethod method = [] {
    if (!__builtin_cpu_is("amd") || !__builtin_cpu_supports("avx2")) return CopyMethod::library;
    std::uint32_t signature = 0;
    std::uint32_t unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    // Sanitizers cannot see what inline assembly reads and writes.
    return SHARP_IS_SANITIZED != 0 ? CopyMethod::vectors : copy_method_on_amd(signature);
  }();
  return method;
#else
  return CopyMethod::library;
#endif
}

}  // namespace sharp
