#pragma once

#include "mpi/forwarding.hpp"

// Macros that define the functions which a C program finds here instead of in MPI.

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define SHARP_ARGUMENTS_1(prefix) prefix a
#define SHARP_ARGUMENTS_2(prefix) SHARP_ARGUMENTS_1(prefix), prefix b
#define SHARP_ARGUMENTS_3(prefix) SHARP_ARGUMENTS_2(prefix), prefix c
#define SHARP_ARGUMENTS_4(prefix) SHARP_ARGUMENTS_3(prefix), prefix d
#define SHARP_ARGUMENTS_5(prefix) SHARP_ARGUMENTS_4(prefix), prefix e
#define SHARP_ARGUMENTS_6(prefix) SHARP_ARGUMENTS_5(prefix), prefix f
#define SHARP_ARGUMENTS_7(prefix) SHARP_ARGUMENTS_6(prefix), prefix g
#define SHARP_ARGUMENTS_8(prefix) SHARP_ARGUMENTS_7(prefix), prefix h
#define SHARP_ARGUMENTS_9(prefix) SHARP_ARGUMENTS_8(prefix), prefix i
#define SHARP_ARGUMENTS_10(prefix) SHARP_ARGUMENTS_9(prefix), prefix j
#define SHARP_ARGUMENTS_11(prefix) SHARP_ARGUMENTS_10(prefix), prefix k
#define SHARP_ARGUMENTS_12(prefix) SHARP_ARGUMENTS_11(prefix), prefix l

// Begins the definition of a function that takes `arity` Words, named a, b, c and so on. Only the
// linker knows it as `symbol`, which mpi.h has declared with other types.
#define SHARP_EXPORT(symbol, arity)                                                              \
  [[gnu::visibility("default")]] int binding_of_##symbol(SHARP_ARGUMENTS_##arity(Word)) __asm__( \
      #symbol);                                                                                  \
  int binding_of_##symbol(SHARP_ARGUMENTS_##arity(Word))

// Defines a function that returns `result`. In that, `pass_on` calls the hidden definition.
#define SHARP_WRAPPER(prefix, name, arity, successor, result)                             \
  SHARP_EXPORT(prefix##name, arity) {                                                     \
    static const Successors successors(#name);                                            \
    const auto pass_on = [&] { return successors.successor(SHARP_ARGUMENTS_##arity()); }; \
    return result;                                                                        \
  }
// Also defines the PMPI_ form, which PMPI tools and MPI's Fortran bindings call.
#define SHARP_BOTH_FORMS(name, arity, result)                                             \
  SHARP_WRAPPER(MPI_, name, arity, call_next, successors.has_tool() ? pass_on() : result) \
  SHARP_WRAPPER(PMPI_, name, arity, call_mpi, result)
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
