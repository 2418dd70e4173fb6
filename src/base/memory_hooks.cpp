#include "base/memory_hooks.hpp"

#include <dlfcn.h>
#include <fcntl.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"
#include "base/shared_library.hpp"

namespace sharp {
namespace {

bool differs_from_file(const void* function) {
  using Code = std::array<std::byte, 32>;  // Some patches come after a landing pad.
  const LoadedFile origin = find_loaded_file(reinterpret_cast<std::uintptr_t>(function));
  const Descriptor file(::open(origin.path != nullptr ? origin.path : "", O_RDONLY | O_CLOEXEC));
  if (!file) throw system_error("cannot look for memory hooks in the C library", errno);
  Code original{};
  const auto offset = static_cast<off_t>(origin.offset);
  return ::pread(file.get(), original.data(), sizeof original, offset) != sizeof original ||
         original != load<Code>(function);
}

}  // namespace

const char* find_hooked_memory_function() {
  const SharedLibrary libc("libc.so.6");
  for (const char* name :
       {"munmap", "mmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk"}) {
    const auto* function = libc.find<const void*>(name);
    if (::dlsym(RTLD_DEFAULT, name) != function || differs_from_file(function)) return name;
  }
  return nullptr;
}

}  // namespace sharp
