#pragma once

#include <sharp/ext.h>

#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "mpi/call.hpp"
#include "mpi/datatype.hpp"

namespace sharp::mpi {

// A buffer as the provider needs it: one run of bytes, or one for each rank. Ranks may lay the same
// data out differently, so the layout decides only whether this rank works on a copy.
class Operand {
 public:
  struct Part {
    std::size_t size() const { return count * type.size; }

    std::size_t count = 0;
    MPI_Aint displacement = 0;  // As the program gave it.
    MPI_Count offset = 0;       // The same in bytes.
    Datatype type{};            // Unknown if there are no elements.
  };

  // Makes it one that this rank does not use. It keeps its memory, for the next call.
  void clear();
  // After clear(), either set() it or add() each rank's part. Both return false on overflow.
  bool set(std::size_t count, const Datatype& type);
  bool add(const Part& part);

  std::span<const Part> parts() const {
    return by_rank_.empty() ? std::span(&whole_, 1) : std::span(by_rank_);
  }
  bool has_parts_by_rank() const { return !by_rank_.empty(); }
  std::size_t size() const { return size_; }
  bool is_predefined() const { return is_predefined_; }
  bool is_run() const { return is_run_; }  // Each part is one run of bytes.

  // Whether it could have been read from these arrays.
  [[gnu::always_inline]] bool has_parts(const PartArrays& arrays, const BufferPositions& at) const {
    if (!arrays.are_given(at)) return by_rank_.empty();
    for (std::size_t rank = 0; const Part& part : by_rank_) {
      if (arrays.count(rank) != static_cast<MPI_Count>(part.count)) return false;
      if (part.count > 0 && (arrays.displacement(rank) != part.displacement ||
                             (at.types != kAbsent && arrays.type(rank) != part.type.handle))) {
        return false;
      }
      ++rank;
    }
    return true;
  }
  // In bytes. It must be staged by now, if ever.
  sharp_parts describe_parts();

  const void* address() const { return address_; }
  void move_to(const void* address) { address_ = address; }
  // Of the first part that has any data. There must be one.
  const void* first_byte() const;

  // Gives it memory of its own, which pack() fills and unpack() empties.
  void stage();
  bool is_staged() const { return is_staged_; }
  std::size_t staging_capacity() const { return capacity_; }
  void pack(MPI_Comm comm) const;
  void unpack(MPI_Comm comm) const;
  // What the provider works on.
  void* data() const {
    return is_staged_ ? copy_.get() : const_cast<void*>(address_);  // NOLINT(*-const-cast)
  }

 private:
  bool count_in(const Part& part);

  const void* address_ = nullptr;
  Part whole_;
  std::vector<Part> by_rank_;
  std::vector<std::size_t> sizes_;
  std::vector<std::ptrdiff_t> offsets_;
  std::size_t size_ = 0;
  bool is_predefined_ = true;
  bool is_run_ = true;
  bool is_staged_ = false;
  Storage copy_;
  std::size_t capacity_ = 0;
};

}  // namespace sharp::mpi
