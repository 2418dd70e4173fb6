#pragma once

#include <cstddef>

#include "base/bytes.hpp"
#include "mpi/library.hpp"

namespace sharp::mpi {

// A buffer as MPI's calls describe it.
struct Buffer {
  const void* address = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type{};
};

// A buffer as the provider needs it: sections of packed bytes, one after another. Ranks may lay the
// same data out differently, so the layout decides only whether this rank works on a copy.
class Operand {
 public:
  Operand() = default;  // One that this rank does not use.
  // The buffer's count is that of one section.
  Operand(const Buffer& buffer, std::size_t sections, std::size_t element_size)
      : buffer_(buffer),
        sections_(sections),
        section_size_(static_cast<std::size_t>(buffer.count) * element_size),
        data_(static_cast<std::byte*>(const_cast<void*>(buffer.address))) {}  // NOLINT(*-cast)

  explicit operator bool() const { return sections_ > 0; }
  std::size_t section_size() const { return section_size_; }
  std::size_t size() const { return sections_ * section_size_; }
  std::byte* data() const { return data_; }

  // Asks MPI whether the datatype is one run of bytes. Until then, the data counts as packed.
  void examine();
  bool is_packed() const { return is_packed_; }
  const void* lowest_address() const;

  // Points data() at memory of its own, which pack fills and unpack empties. They take 2 GiB at
  // most, unless the data is packed already.
  void stage();
  void pack(MPI_Comm comm);
  void unpack(MPI_Comm comm);

 private:
  int elements() const { return static_cast<int>(buffer_.count) * static_cast<int>(sections_); }

  Buffer buffer_;
  std::size_t sections_ = 0;
  std::size_t section_size_ = 0;
  std::byte* data_ = nullptr;
  bool is_packed_ = true;
  Storage copy_;
};

// The address of the first byte that one element touches.
const void* start_of(const Buffer& buffer);

}  // namespace sharp::mpi
