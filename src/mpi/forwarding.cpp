#include "mpi/forwarding.hpp"

#include <dlfcn.h>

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

std::uint32_t collectives_of_tools() {
  std::uint32_t kinds = 0;
  for (std::size_t kind = 0; kind < kKinds; ++kind) {
    if (Successors(kKindNames[kind]).has_tool()) kinds |= 1U << kind;
  }
  return kinds;
}

}  // namespace sharp::mpi
