#pragma once

#include <cstddef>
#include <cstdint>

#include "mpi/library.hpp"

namespace sharp::mpi {

// How a datatype's elements lie in the program's memory, and in the run of bytes that the provider
// works on. All that call MPI throw Reported.
struct Datatype {
  // One that is predefined and has no gaps.
  static Datatype plain(MPI_Datatype handle, std::size_t size) {
    return {handle, size, static_cast<MPI_Count>(size)};
  }
  static Datatype examine(MPI_Datatype handle);

  // The address of the lowest byte that an element at `address` touches.
  const void* start_of(const void* address) const;

  // `comm` is for MPI_Pack and MPI_Unpack. The counts may be of any size.
  void pack(const void* from, std::size_t count, std::byte* to, MPI_Comm comm) const;
  void unpack(const std::byte* from, std::size_t count, void* to, MPI_Comm comm) const;

  MPI_Datatype handle{};
  std::size_t size = 0;  // Of an element, for the provider.
  MPI_Count extent = 0;
  bool is_run = true;  // The provider can use the program's memory as it is.
  bool is_predefined = true;
  // For a pair type with padding, which the provider takes in the same layout. It copies all but
  // the padding, where the program may keep other data.
  void (*copy_fields)(void* to, const void* from, std::size_t count) = nullptr;
};

// Keeps a derived datatype's handle valid although the program frees it.
class DatatypeReference {
 public:
  explicit DatatypeReference(MPI_Datatype type);
  DatatypeReference(DatatypeReference&& other) noexcept;
  DatatypeReference& operator=(DatatypeReference&&) = delete;
  ~DatatypeReference();

 private:
  MPI_Datatype user_{};  // A type that is made of it. A duplicate would copy its attributes.
};

// Adds as numbers, since the address may be MPI_BOTTOM.
template <class T>
T* displaced(T* address, MPI_Count bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<std::intptr_t>(address) + bytes);
}

}  // namespace sharp::mpi
