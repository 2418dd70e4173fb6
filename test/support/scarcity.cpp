#include "support/scarcity.hpp"

#include <cstdlib>
#include <new>

sharp::test::Scarcity& sharp::test::scarcity() {
  static constinit thread_local Scarcity state;
  return state;
}

// NOLINTBEGIN(*-no-malloc,*-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  sharp::test::Scarcity& state = sharp::test::scarcity();
  if (state.applies && state.to_fail > 0) {
    if (state.allowed == 0) {
      --state.to_fail;
      return nullptr;
    }
    --state.allowed;
  }
  return std::malloc(size > 0 ? size : 1);
}

[[gnu::noinline]] void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc,*-inconsistent-declaration-parameter-name)
