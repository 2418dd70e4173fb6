#include "mpi/forwarding.hpp"

#include <dlfcn.h>

#include <bitset>
#include <vector>

#include "base/digest.hpp"
#include "base/immortal.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

// MPI's two names of a function mostly have one address, which saves a search of its symbols.
bool are_in_different_libraries(const void* one, const void* other) {
  if (one == other) return false;
  Dl_info first{};
  Dl_info second{};
  ::dladdr(one, &first);
  ::dladdr(other, &second);
  return first.dli_fbase != second.dli_fbase;
}

// Open MPI 4 has some of MPI 4's functions as extensions.
std::string standard_or_extension(const std::string& name) {
  const bool is_extension = name.ends_with("_init") &&
                            find_function(("PMPI_" + name).c_str()) == nullptr &&
                            find_function(("PMPIX_" + name).c_str()) != nullptr;
  return (is_extension ? "MPIX_" : "MPI_") + name;
}

struct CollectiveSuccessors {
  CollectiveSuccessors() {
    for (std::size_t i = 0; i < kFunctions; ++i) {
      const std::string name = Function::at(i).short_name();
      plain.emplace_back(name);
#ifndef OPEN_MPI
      large.emplace_back(name + "_c");
#endif
      has_fortran_tool[i] =
          find_fortran_tool(to_lower(standard_or_extension(name)) + "_") != nullptr;
    }
  }

  std::vector<Successors> plain;
  std::vector<Successors> large;
  std::bitset<kFunctions> has_fortran_tool;
};

}  // namespace

Successors::Successors(const std::string& name) {
  const std::string symbol = standard_or_extension(name);
  next_ = find_function(symbol.c_str());
  mpi_ = find_function(("P" + symbol).c_str());
  has_tool_ = are_in_different_libraries(next_, mpi_);
}

const Successors& successors_of(Function function) {
  const auto& all = immortal<CollectiveSuccessors>();
  return (function.has_large_counts ? all.large : all.plain)[function.index()];
}

void* find_fortran_tool(const std::string& symbol) {
  void* next = find_function(symbol.c_str());
  if (next == nullptr) return nullptr;
  const void* of_mpi = find_function(((symbol.starts_with('M') ? "P" : "p") + symbol).c_str());
  return of_mpi != nullptr && are_in_different_libraries(next, of_mpi) ? next : nullptr;
}

std::uint64_t collectives_of_tools() {
  const auto& all = immortal<CollectiveSuccessors>();
  Digest digest;
  for (std::size_t i = 0; i < kFunctions; ++i) {
    if (all.plain[i].has_tool() || all.has_fortran_tool[i]) {
      digest.add(i).add(is_bound_to_own_requests(Function::at(i)) ? 1 : 0);
    }
  }
  return digest.value();
}

bool is_bound_to_own_requests([[maybe_unused]] Function function) {
#ifdef OPEN_MPI
  return function.form != Form::blocking && info(function.kind).is_vector() &&
         immortal<CollectiveSuccessors>().has_fortran_tool[function.index()];
#else
  return false;
#endif
}

}  // namespace sharp::mpi
