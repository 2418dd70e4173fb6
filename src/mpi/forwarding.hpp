#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "base/non_movable.hpp"
#include "mpi/functions.hpp"
#include "mpi/library.hpp"

// Passing an intercepted call on: to another PMPI tool, or to MPI.
namespace sharp::mpi {

// An argument as the whole register that holds it. The bindings take all arguments as Words, so
// they can pass them intact to an MPI library of another ABI, whose handles may be wider.
using Word = std::uintptr_t;

template <class T>
T from_word(Word word) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(word);
  } else {
    return static_cast<T>(word);
  }
}

template <class T>
Word to_word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<Word>(value);
  } else {
    return static_cast<Word>(value);
  }
}

// The definitions of a function that the interposer hides. Make it once MPI is loaded.
class Successors {
 public:
  // `name` lacks MPI_.
  explicit Successors(const std::string& name);

  // Whether the next definition is a tool's, and not MPI's own.
  bool has_tool() const { return has_tool_; }

  template <class... Words>
  int call_next(Words... words) const {
    return call(next_, words...);
  }
  // Bypasses any tool.
  template <class... Words>
  int call_mpi(Words... words) const {
    return call(mpi_, words...);
  }

 private:
  template <class... Words>
  static int call(void* function, Words... words) {
    static_assert((std::is_same_v<Words, Word> && ...));
    return function != nullptr ? reinterpret_cast<int (*)(Words...)>(function)(words...)
                               : MPI_ERR_UNSUPPORTED_OPERATION;
  }

  void* next_;
  void* mpi_;
  bool has_tool_;
};

const Successors& successors_of(Function function);

// Lives while a collective is passed to a tool. The tool records it and calls the PMPI_ form, where
// the interposer claims it back. So the tool sees every call, and the provider still runs it. All
// other calls of a PMPI_ form go straight to MPI.
class ToolCall : NonMovable {
 public:
  explicit ToolCall(Function function)
      : function_(function.index()), outer_(std::exchange(innermost(), this)) {}
  ~ToolCall() { innermost() = outer_; }

  static bool claim(Function function) {
    ToolCall* call = innermost();
    return call != nullptr && call->function_ == function.index() &&
           !std::exchange(call->was_claimed_, true);
  }
  bool was_claimed() const { return was_claimed_; }

 private:
  static ToolCall*& innermost() {
    thread_local ToolCall* call = nullptr;
    return call;
  }

  std::size_t function_;
  bool was_claimed_ = false;
  ToolCall* outer_;
};

// The next definition of a Fortran procedure, if that is a tool's. Otherwise null.
void* find_fortran_tool(const std::string& symbol);

// A digest of which collectives a tool intercepts, or 0 if none.
std::uint64_t collectives_of_tools();

// Whether a Fortran tool may pass this call to Open MPI's own procedure. That stores the call's
// arrays inside the request, which must therefore be one of its own.
bool is_bound_to_own_requests(Function function);

}  // namespace sharp::mpi
