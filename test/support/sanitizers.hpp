#pragma once

#ifdef __clang__
#define SHARP_HAS_ASAN __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define SHARP_HAS_ASAN 1
#else
#define SHARP_HAS_ASAN 0
#endif
