#include "mpi/datatype.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "mpi/local_channel.hpp"
#include "mpi/type_contents.hpp"

namespace sharp::mpi {
namespace {

// Size and extent cannot tell for a derived type, which may have no gaps and yet list its bytes out
// of order. This knows the constructors that programs make long or compound elements with.
bool lists_bytes_in_order(MPI_Datatype type, const Envelope& envelope) {
  constexpr std::array<int, 5> kKnown{MPI_COMBINER_CONTIGUOUS, MPI_COMBINER_DUP,
                                      MPI_COMBINER_RESIZED, MPI_COMBINER_VECTOR,
                                      MPI_COMBINER_STRUCT};
  if (std::ranges::count(kKnown, envelope.combiner) == 0) return false;
  const Contents made(type, envelope);
  const std::vector<MPI_Count>& numbers = made.numbers;
  if (envelope.combiner != MPI_COMBINER_STRUCT) {
    // A vector's numbers are its count, block length and stride.
    const bool skips =
        envelope.combiner == MPI_COMBINER_VECTOR && numbers[0] > 1 && numbers[1] != numbers[2];
    return !skips && Datatype::examine(made.types.front()).is_run;
  }
  // A structure's are its count, all block lengths, and all displacements.
  MPI_Count end = 0;
  for (std::size_t i = 0; i < made.types.size(); ++i) {
    const Datatype field = Datatype::examine(made.types[i]);
    if (!field.is_run || numbers[1 + made.types.size() + i] != end) return false;
    end += numbers[1 + i] * field.extent;
  }
  return true;
}

// A committed datatype of the interposer's own.
struct OwnType : NonMovable {
  OwnType() = default;
  ~OwnType() {
    if (handle != MPI_Datatype{}) library().Type_free(&handle);
  }
  void commit(int made) {
    check(made);
    check(library().Type_commit(&handle));
  }

  MPI_Datatype handle{};
};

enum class Way : std::uint8_t { pack, unpack };

// MPI_Pack counts bytes in an int, so an element of more goes as a message to this process.
void convert_huge(Way way, const Datatype& type, void* element, std::byte* packed, MPI_Comm comm) {
  constexpr int kPiece = 1 << 30;
  const Library& mpi = library();
  OwnType piece;
  piece.commit(mpi.Type_contiguous(kPiece, MPI_PACKED, &piece.handle));
  const std::array lengths{static_cast<int>(type.size / kPiece),
                           static_cast<int>(type.size % kPiece)};
  const std::array<MPI_Aint, 2> starts{0, MPI_Aint{lengths[0]} * kPiece};
  const std::array types{piece.handle, MPI_PACKED};
  OwnType bytes;
  bytes.commit(
      mpi.Type_create_struct(2, lengths.data(), starts.data(), types.data(), &bytes.handle));

  const LocalChannel self(comm);
  std::pair from{element, type.handle};
  std::pair to{static_cast<void*>(packed), bytes.handle};
  if (way == Way::unpack) std::swap(from, to);
  check(mpi.Sendrecv(from.first, 1, from.second, 0, self.tag(), to.first, 1, to.second, 0,
                     self.tag(), self.comm(), MPI_STATUS_IGNORE));
}

void convert_piece(Way way, const Datatype& type, void* elements, int count, std::byte* packed,
                   MPI_Comm comm) {
  const Library& mpi = library();
  const int size = count * static_cast<int>(type.size);
  MPI_Datatype handle = type.handle;
  OwnType anchored;
  if (elements == MPI_BOTTOM) {                             // MPICH 4 refuses to pack from there.
    elements = const_cast<void*>(type.start_of(elements));  // NOLINT(*-const-cast)
    const MPI_Aint back = -reinterpret_cast<MPI_Aint>(elements);
    anchored.commit(mpi.Type_create_hindexed(1, &count, &back, handle, &anchored.handle));
    handle = anchored.handle;
    count = 1;
  }
  int position = 0;
  check(way == Way::pack ? mpi.Pack(elements, count, handle, packed, size, &position, comm)
                         : mpi.Unpack(packed, size, &position, elements, count, handle, comm));
}

void convert(Way way, const Datatype& type, void* elements, std::size_t count, std::byte* packed,
             MPI_Comm comm) {
  if (count == 0 || type.size == 0) return;
  void* to = way == Way::pack ? packed : elements;
  const void* from = way == Way::pack ? elements : packed;
  if (type.copy_fields != nullptr) return type.copy_fields(to, from, count);
  if (type.is_run) return copy_bytes(to, {static_cast<const std::byte*>(from), count * type.size});

  const std::size_t most = std::max<std::size_t>(INT_MAX / type.size, 1);
  for (std::size_t done = 0; done < count; done += most) {
    void* next = displaced(elements, static_cast<MPI_Count>(done) * type.extent);
    if (type.size > INT_MAX) {
      convert_huge(way, type, next, packed + done * type.size, comm);
    } else {
      convert_piece(way, type, next, static_cast<int>(std::min(most, count - done)),
                    packed + done * type.size, comm);
    }
  }
}

}  // namespace

Datatype Datatype::examine(MPI_Datatype handle) {
  const Library& mpi = library();
  MPI_Count size = 0;
  MPI_Count lower = 0;
  MPI_Count extent = 0;
  check(mpi.Type_size_x(handle, &size));
  check(mpi.Type_get_extent_x(handle, &lower, &extent));
  const Envelope envelope(handle);
  return {handle, static_cast<std::size_t>(size), extent,
          size == extent && (envelope.is_predefined() || lists_bytes_in_order(handle, envelope)),
          envelope.combiner == MPI_COMBINER_NAMED};
}

const void* Datatype::start_of(const void* address) const {
  if (is_run) return address;
  MPI_Count lower = 0;
  MPI_Count span = 0;
  check(library().Type_get_true_extent_x(handle, &lower, &span));
  return displaced(address, lower);
}

// NOLINTBEGIN(*-const-cast): convert() writes only to the destination.
void Datatype::pack(const void* from, std::size_t count, std::byte* to, MPI_Comm comm) const {
  convert(Way::pack, *this, const_cast<void*>(from), count, to, comm);
}

void Datatype::unpack(const std::byte* from, std::size_t count, void* to, MPI_Comm comm) const {
  convert(Way::unpack, *this, to, count, const_cast<std::byte*>(from), comm);
}
// NOLINTEND(*-const-cast)

DatatypeReference::DatatypeReference(MPI_Datatype type) {
  check(library().Type_contiguous(1, type, &user_));
}

DatatypeReference::DatatypeReference(DatatypeReference&& other) noexcept
    : user_(std::exchange(other.user_, {})) {}

DatatypeReference::~DatatypeReference() {
  if (user_ != MPI_Datatype{}) library().Type_free(&user_);
}

}  // namespace sharp::mpi
