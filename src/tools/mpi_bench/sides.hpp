#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <string>

// The two that are timed against each other.
namespace sharp::mpi_bench {

enum class Side : std::uint8_t { sharp, mpi };
inline constexpr std::array kSides{Side::sharp, Side::mpi};

// A side's function. `name` lacks MPI_. Throws std::invalid_argument if the library has none.
void* find_function(Side side, const std::string& name);

#define SHARP_FUNCTION(side, name) \
  reinterpret_cast<decltype(&MPI_##name)>(find_function(side, #name))

// Throws std::invalid_argument if MPI would be timed against itself.
void require_interposer();

}  // namespace sharp::mpi_bench
