#pragma once

#include <dlfcn.h>
#include <link.h>

#include <span>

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

  // Null unless the library is loaded already. It then stays.
  static void* open_if_loaded(const char* file) {
    void* handle = ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    // The program must not take this failure for its own.
    if (handle == nullptr) ::dlerror();  // NOLINT(*-mt-unsafe): glibc keeps it for each thread.
    return handle;
  }
  static bool is_loaded(const char* file) { return open_if_loaded(file) != nullptr; }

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

// The program or shared library that is mapped at some address.
struct LoadedFile {
  const char* path = nullptr;  // Null if there is none, and empty for the program itself.
  std::uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments{};
  std::size_t offset = 0;  // Of that address in the file.
};

inline LoadedFile find_loaded_file(std::uintptr_t address) {
  LoadedFile found;
  auto search = [&](const dl_phdr_info& file) {
    const std::span segments(file.dlpi_phdr, file.dlpi_phnum);
    for (const auto& segment : segments) {
      const std::uintptr_t distance = address - (file.dlpi_addr + segment.p_vaddr);
      if (segment.p_type != PT_LOAD || distance >= segment.p_memsz) continue;
      found = {file.dlpi_name, file.dlpi_addr, segments, segment.p_offset + distance};
      return 1;
    }
    return 0;
  };
  using Search = decltype(search);
  ::dl_iterate_phdr([](auto* file, auto, void* s) { return (*static_cast<Search*>(s))(*file); },
                    &search);
  return found;
}

// Declares a member that points to `function` in the SharedLibrary member `library`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_IMPORT(function) \
  decltype(&::function) function = library.find<decltype(&::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)
