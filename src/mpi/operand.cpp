#include "mpi/operand.hpp"

#include <cstdint>

#include "base/non_movable.hpp"

namespace sharp::mpi {
namespace {

// How a datatype was made.
struct Envelope {
  explicit Envelope(MPI_Datatype type) {
    const Library& mpi = library();
    // The older call is an error on a type that was made with large counts.
    if (mpi.Type_get_envelope_c != nullptr) {
      MPI_Count unused = 0;
      check(mpi.Type_get_envelope_c(type, &integers, &unused, &large_counts, &unused, &combiner));
      return;
    }
    int few = 0;
    int unused = 0;
    check(mpi.Type_get_envelope(type, &few, &unused, &unused, &combiner));
    integers = few;
  }

  int combiner = 0;
  MPI_Count integers = 0;
  MPI_Count large_counts = 0;
};

// Of a duplicate or a contiguous type. The caller frees it, unless it is predefined.
MPI_Datatype element_of(MPI_Datatype type, const Envelope& envelope) {
  const Library& mpi = library();
  int integer = 0;
  MPI_Aint address = 0;
  MPI_Count count = 0;
  MPI_Datatype element{};
  check(envelope.large_counts > 0
            ? mpi.Type_get_contents_c(type, 0, 0, 1, 1, &integer, &address, &count, &element)
            : mpi.Type_get_contents(type, static_cast<int>(envelope.integers), 0, 1, &integer,
                                    &address, &element));
  return element;
}

// Size and extent cannot tell for a derived type, which may have no gaps and yet list its bytes out
// of order. A type that `is_ours` has come from element_of, and is freed.
bool is_run_of_bytes(MPI_Datatype type, bool is_ours = false) {
  const Library& mpi = library();
  const Envelope envelope(type);
  if (envelope.combiner == MPI_COMBINER_NAMED) {
    MPI_Count size = 0;
    MPI_Count lower = 0;
    MPI_Count extent = 0;
    check(mpi.Type_size_x(type, &size));
    check(mpi.Type_get_extent_x(type, &lower, &extent));
    return size == extent;
  }
  const bool repeats =
      envelope.combiner == MPI_COMBINER_CONTIGUOUS || envelope.combiner == MPI_COMBINER_DUP;
  const bool is_run = repeats && is_run_of_bytes(element_of(type, envelope), true);
  const bool is_predefined = envelope.combiner == MPI_COMBINER_F90_REAL ||
                             envelope.combiner == MPI_COMBINER_F90_COMPLEX ||
                             envelope.combiner == MPI_COMBINER_F90_INTEGER;
  if (is_ours && !is_predefined) check(mpi.Type_free(&type));
  return is_run;
}

// The same memory, never described from MPI_BOTTOM, which MPICH 4 refuses to pack.
class Anchored : NonMovable {
 public:
  Anchored(const Buffer& buffer, int elements)
      : address(buffer.address), count(elements), type(buffer.type) {
    if (address != MPI_BOTTOM) return;
    address = start_of(buffer);
    const MPI_Aint back = -reinterpret_cast<MPI_Aint>(address);
    check(library().Type_create_hindexed(1, &elements, &back, buffer.type, &type));
    check(library().Type_commit(&type));
    count = 1;
    is_own_type_ = true;
  }
  ~Anchored() {
    if (is_own_type_) library().Type_free(&type);
  }

  const void* address;
  int count;
  MPI_Datatype type;

 private:
  bool is_own_type_ = false;
};

}  // namespace

const void* start_of(const Buffer& buffer) {
  MPI_Count lower = 0;
  MPI_Count extent = 0;
  check(library().Type_get_true_extent_x(buffer.type, &lower, &extent));
  // As a number, since the address may be MPI_BOTTOM.
  return reinterpret_cast<const void*>(reinterpret_cast<std::intptr_t>(buffer.address) + lower);
}

void Operand::examine() {
  is_packed_ = !*this || is_run_of_bytes(buffer_.type);
}

const void* Operand::lowest_address() const {
  return is_packed_ ? buffer_.address : start_of(buffer_);
}

void Operand::stage() {
  copy_ = allocate_storage(size());
  data_ = copy_.get();
}

void Operand::pack(MPI_Comm comm) {
  if (is_packed_) {
    copy_bytes(data_, {static_cast<const std::byte*>(buffer_.address), size()});
    return;
  }
  const Anchored from(buffer_, elements());
  int position = 0;
  check(library().Pack(from.address, from.count, from.type, data_, static_cast<int>(size()),
                       &position, comm));
}

void Operand::unpack(MPI_Comm comm) {
  const Anchored to(buffer_, elements());
  void* address = const_cast<void*>(to.address);  // NOLINT(*-const-cast): a receive buffer.
  int position = 0;
  check(library().Unpack(data_, static_cast<int>(size()), &position, address, to.count, to.type,
                         comm));
}

}  // namespace sharp::mpi
