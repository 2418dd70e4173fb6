#pragma once

#include <cstdint>

// Memory where no driver maps a device. Most short buffers are there, and knowing so costs much
// less than asking a driver or the dynamic linker.
namespace sharp::mpi {

class HostMemory {
 public:
  // Whether an address is near the top of the main thread's stack, in the heap below the program
  // break, or among the program's own static variables.
  [[gnu::always_inline]] static bool is_fixed(const void* address) {
    const auto at = reinterpret_cast<std::uintptr_t>(address);
    return main_stack_.contains(at) || program_.contains(at) ||
           (at < __atomic_load_n(&break_, __ATOMIC_RELAXED) && at >= first_break_ &&
            first_break_ != 0);
  }
  // The same, or on the calling thread's stack.
  static bool is_known(const void* address);

 private:
  struct Range {
    bool contains(std::uintptr_t at) const { return at - first < size; }

    std::uintptr_t first;
    std::uintptr_t size;
  };

  static Range find_main_stack() noexcept;
  static Range find_program() noexcept;
  static Range find_thread_stack() noexcept;

  // These are zero if another library's constructor calls MPI before this one's has run.
  static const Range main_stack_;
  static const Range program_;
  static const std::uintptr_t first_break_;
  // glibc's own variable, which sbrk(0) takes many more instructions to return.
  [[gnu::visibility("default")]] static std::uintptr_t break_ asm("__curbrk");
};

}  // namespace sharp::mpi
