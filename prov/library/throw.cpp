// The linker sends this library's throws here.
//
// AddressSanitizer replaces __cxa_throw, and looks for the real one when the program starts. A C
// program has none by then, and would abort at the provider's first exception. So that goes
// straight to the C++ library. The frames that it unwinds are not instrumented.

#include <dlfcn.h>

using Destructor = void (*)(void*);

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[noreturn]] void __wrap___cxa_throw(void* exception, void* type, Destructor destroy) {
  using Throw = void (*)(void*, void*, Destructor);
  static const auto real = reinterpret_cast<Throw>(::dlsym(RTLD_NEXT, "__cxa_throw"));
  real(exception, type, destroy);
  __builtin_unreachable();
}
