#include "mpi/forwarding.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

const void* library_of(const void* function) {
  Dl_info info{};
  ::dladdr(function, &info);
  return info.dli_fbase;
}

}  // namespace

Successors::Successors(const std::string& name)
    : next_(find_function(("MPI_" + name).c_str())),
      mpi_(find_function(("PMPI_" + name).c_str())),
      has_tool_(library_of(next_) != library_of(mpi_)) {}

void* find_fortran_tool(const std::string& symbol) {
  void* next = find_function(symbol.c_str());
  const void* of_mpi = find_function(((symbol.starts_with('M') ? "P" : "p") + symbol).c_str());
  return of_mpi != nullptr && library_of(next) != library_of(of_mpi) ? next : nullptr;
}

std::uint32_t collectives_of_tools() {
  std::uint32_t kinds = 0;
  for (std::size_t kind = 0; kind < kCollectives; ++kind) {
    if (Successors(kMpiNames[kind]).has_tool() ||
        find_fortran_tool(fmt::format("mpi_{}_", to_lower(kMpiNames[kind]))) != nullptr) {
      kinds |= 1U << kind;
    }
  }
  return kinds;
}

}  // namespace sharp::mpi
