#include "base/memory_hooks.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"
#include "base/shared_library.hpp"

namespace sharp {
namespace {

// Where the code at an address has been loaded from.
struct CodeOrigin {
  std::uintptr_t address;
  const char* file = "";
  off_t offset = 0;
};

int find_code_origin(dl_phdr_info* object, std::size_t /*size*/, void* search) {
  auto& origin = *static_cast<CodeOrigin*>(search);
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const std::uintptr_t distance = origin.address - (object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type != PT_LOAD || distance >= segment.p_filesz) continue;
    origin.file = object->dlpi_name;
    origin.offset = static_cast<off_t>(segment.p_offset + distance);
    return 1;
  }
  return 0;
}

bool differs_from_file(const void* function) {
  using Code = std::array<std::byte, 32>;  // Some patches come after a landing pad.
  CodeOrigin origin{reinterpret_cast<std::uintptr_t>(function)};
  ::dl_iterate_phdr(find_code_origin, &origin);
  const Descriptor file(::open(origin.file, O_RDONLY | O_CLOEXEC));
  if (!file) throw system_error("cannot look for memory hooks in the C library", errno);
  Code original{};
  return ::pread(file.get(), original.data(), sizeof original, origin.offset) != sizeof original ||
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
