#pragma once

#include <dlfcn.h>

#include "base/status.hpp"

namespace sharp {

// A library that is loaded at run time, so that the provider loads where it is missing. It stays
// loaded for good, since it may have threads and hooks. Failures throw Error(Status::unsupported).
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* file)
      : file_(file), handle_(::dlopen(file, RTLD_NOW | RTLD_NODELETE)) {
    if (handle_ == nullptr) {
      throw Error(Status::unsupported, "{}", ::dlerror());  // NOLINT(*-mt-unsafe)
    }
  }

  static bool is_loaded(const char* file) {
    return ::dlopen(file, RTLD_NOW | RTLD_NOLOAD) != nullptr;
  }

  template <class Function>
  Function find(const char* name) const {
    void* symbol = ::dlsym(handle_, name);
    if (symbol == nullptr) {
      throw Error(Status::unsupported, "{} is too old: it lacks {}", file_, name);
    }
    return reinterpret_cast<Function>(symbol);
  }

 private:
  const char* file_;
  void* handle_;
};

}  // namespace sharp

// Declares a member that points to `function` in the SharedLibrary member `library`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_IMPORT(function) \
  decltype(&::function) function = library.find<decltype(&::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)
