#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sides.hpp"

// The collectives that can be timed.
namespace sharp::mpi_bench {

enum class Form : std::uint8_t { blocking, nonblocking, persistent };

// One call on MPI_COMM_WORLD, from its start to its completion.
using Work = std::function<void()>;

class Binder;

struct Operation {
  std::string_view name;
  std::string_view function;  // The blocking one, without MPI_.
  bool sends_to_each;
  Work (*bind)(const Binder& binder);
};

struct Case {
  // Such as allreduce, iallreduce or allreduce_init.
  std::string name() const;
  // Each rank's part has `count` floats. For a persistent form this is collective.
  Work prepare(Side side, float* in, float* out, int count) const;

  const Operation* operation;
  Form form;
};

// The case or the group of cases that a person has named. Empty if there is none.
std::vector<Case> find_cases(std::string_view typed);

}  // namespace sharp::mpi_bench
