#pragma once

#include <sharp/ext.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "mpi/call.hpp"
#include "mpi/cuda_memory.hpp"
#include "mpi/datatype.hpp"
#include "mpi/gpu_drivers.hpp"

namespace sharp::mpi {

// A buffer as the provider needs it: one run of bytes, or one for each rank. Ranks may lay the same
// data out differently, and keep it on a device or not, so those decide only whether this rank
// works on a copy.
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
  const void* first_byte() const { return first_byte_at(address_); }

  // Whether any of it would be in a CUDA device's memory at that address. No answer is kept, since
  // the program may free an address and get it back as another kind of memory.
  bool would_be_on_device(const void* address) const {
    return GpuDrivers::may_have_cuda() && !is_surely_on_host(address) && ask_driver(address);
  }
  bool is_surely_on_host(const void* address) const;
  // Returns true if it is on a device, and has yet to be staged.
  bool locate() {
    is_on_device_ = is_on_device_ || would_be_on_device(address_);
    return is_on_device_ && !is_staged_;
  }
  bool is_on_device() const { return is_on_device_; }

  // Makes it work on memory of its own, which allocate() provides, pack() fills and unpack()
  // empties.
  void stage() { is_staged_ = true; }
  void allocate();
  bool is_staged() const { return is_staged_; }
  std::size_t staging_capacity() const { return capacity_; }
  void pack(MPI_Comm comm) const;
  void unpack(MPI_Comm comm) const;
  // Comes at each start of a request that will unpack it.
  void begin_request() {
    if (device_copy_) device_copy_->begin_request(address_);
  }
  // What the provider works on.
  void* data() const {
    if (device_copy_) return device_copy_->data();
    return is_staged_ ? copy_.get() : const_cast<void*>(address_);  // NOLINT(*-const-cast)
  }

 private:
  bool count_in(const Part& part);
  const void* first_byte_at(const void* address) const;
  bool ask_driver(const void* address) const;
  std::vector<Run> runs() const;

  const void* address_ = nullptr;
  Part whole_;
  std::vector<Part> by_rank_;
  std::vector<std::size_t> sizes_;
  std::vector<std::ptrdiff_t> offsets_;
  std::size_t size_ = 0;
  bool is_predefined_ = true;
  bool is_run_ = true;
  bool is_staged_ = false;
  bool is_on_device_ = false;
  std::unique_ptr<DeviceCopy> device_copy_;  // In place of `copy_`.
  Storage copy_;
  std::size_t capacity_ = 0;
};

}  // namespace sharp::mpi
