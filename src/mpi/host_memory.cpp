#include "mpi/host_memory.hpp"

#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/shared_library.hpp"

namespace sharp::mpi {

const HostMemory::Range HostMemory::main_stack_ = find_main_stack();
const HostMemory::Range HostMemory::program_ = find_program();
const std::uintptr_t HostMemory::first_break_ = reinterpret_cast<std::uintptr_t>(::sbrk(0));

// The kernel puts its random bytes above the first frame, and maps nothing else this near them.
HostMemory::Range HostMemory::find_main_stack() noexcept {
  constexpr std::uintptr_t kNearTop = 8 * MiB;
  return {::getauxval(AT_RANDOM) - kNearTop, kNearTop};
}

// A library's variables do not count, since it may be unloaded. Segments are sorted by address.
HostMemory::Range HostMemory::find_program() noexcept {
  const LoadedFile program = find_loaded_file(::getauxval(AT_ENTRY));
  Range all{};
  for (const auto& segment : program.segments) {
    if (segment.p_type != PT_LOAD) continue;
    if (all.size == 0) all.first = program.base + segment.p_vaddr;
    all.size = program.base + segment.p_vaddr + segment.p_memsz - all.first;
  }
  return all;
}

// For the main thread, glibc gives the room that the stack could grow into, where others may map.
HostMemory::Range HostMemory::find_thread_stack() noexcept {
  pthread_attr_t attributes;
  if (::gettid() == ::getpid() || ::pthread_getattr_np(::pthread_self(), &attributes) != 0) {
    return {};
  }
  void* first = nullptr;
  std::size_t size = 0;
  ::pthread_attr_getstack(&attributes, &first, &size);
  ::pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(first), size};
}

bool HostMemory::is_known(const void* address) {
  if (is_fixed(address)) return true;
  thread_local const Range own_stack = find_thread_stack();
  return own_stack.contains(reinterpret_cast<std::uintptr_t>(address));
}

}  // namespace sharp::mpi
