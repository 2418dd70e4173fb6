#include "mpi/functions.hpp"

#include "base/immortal.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

struct FunctionNames : std::array<std::string, kFunctions> {
  FunctionNames() {
    for (std::size_t i = 0; i < kFunctions; ++i) {
      const Function function = Function::at(i);
      const std::string stem(info(function.kind).name);
      (*this)[i] = function.form == Form::nonblocking  ? "MPI_I" + to_lower(stem)
                   : function.form == Form::persistent ? "MPI_" + stem + "_init"
                                                       : "MPI_" + stem;
    }
  }
};

}  // namespace

const std::string& Function::name() const {
  return immortal<FunctionNames>()[index()];
}

}  // namespace sharp::mpi
