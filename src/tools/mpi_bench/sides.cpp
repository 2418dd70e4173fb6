#include "sides.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

namespace sharp::mpi_bench {
namespace {

const char* library_that_defines(const char* symbol) {
  Dl_info library{};
  return ::dladdr(::dlsym(RTLD_NEXT, symbol), &library) != 0 ? library.dli_fname : "";
}

}  // namespace

void* find_function(Side side, const std::string& name) {
  // The interposer defines many PMPI_ functions too, so MPI's own are looked up in its library.
  static void* const mpi =
      ::dlopen(library_that_defines("PMPI_Get_library_version"), RTLD_LAZY | RTLD_NOLOAD);
  // Open MPI 4 has the persistent collectives only as an extension.
  for (const std::string& symbol : {"MPI_" + name, "MPIX_" + name}) {
    void* const own = ::dlsym(mpi, ("P" + symbol).c_str());
    if (own != nullptr) return side == Side::mpi ? own : ::dlsym(RTLD_DEFAULT, symbol.c_str());
  }
  throw std::invalid_argument(fmt::format("this MPI library has no MPI_{}", name));
}

void require_interposer() {
  const std::string_view library = library_that_defines("MPI_Allreduce");
  if (library.find("libsharp-mpi") == std::string_view::npos) {
    throw std::invalid_argument("the interposer is not loaded; start it through sharp-run");
  }
}

}  // namespace sharp::mpi_bench
