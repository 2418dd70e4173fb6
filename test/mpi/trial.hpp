#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "calls.hpp"
#include "cuda_driver.hpp"
#include "datatypes.hpp"

// One intercepted call against its PMPI_ twin. They get the same memory, and must leave all of it
// the same: results, inputs, the gaps between parts and in a datatype, and guard bytes at each end.
namespace sharp::test {

// How many units each part of a vector collective has.
enum class Parts : std::uint8_t {
  equal,
  uneven,      // From none to `units`.
  some_empty,  // Half of them.
  one_long,    // The others have one unit or none.
  only_one,    // The others are empty.
};
inline constexpr std::array kAllParts{Parts::equal, Parts::uneven, Parts::some_empty,
                                      Parts::one_long, Parts::only_one};

struct Shape {
  // These are the same on all ranks.
  Kind kind = Kind::allreduce;
  int units = 2;  // In each part, or in the longest.
  Parts parts = Parts::equal;
  int root = 0;  // Taken modulo the communicator's size.
  bool in_place = false;
  MPI_Op op = MPI_BXOR;
  const Element* element = nullptr;  // If there is none, any bytes will do as input.
  unsigned seed = 0;

  // These may differ between ranks. A reduction has only `in`.
  Layout out{};
  Layout in{};
  std::span<const Layout> by_peer{};  // What Alltoallw uses instead, if there are any.
  bool is_scattered = false;          // Parts have gaps, any order and negative displacements.
  bool from_bottom = false;           // Datatypes hold absolute addresses.
  bool is_wide = false;               // The _c form.
  cuda::Memory send_memory = cuda::Memory::host;
  cuda::Memory receive_memory = cuda::Memory::host;

  // For its device buffers, which the stand-in then lets MPI reach. The same on all ranks.
  bool is_handed_back = false;
};

class Trial {
 public:
  // Collective and blocking, since it runs the twin.
  Trial(MPI_Comm comm, const Shape& shape, Form form);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  // New data in the same buffers. It runs the twin again.
  void refill();

  // Makes the call. The request is null after a blocking one, and inactive after a persistent one.
  MPI_Request call();
  // The same, and then starts a persistent request.
  MPI_Request start();
  // Notes that the caller starts the persistent request itself.
  void expect_start() const {
    if (!shape_.is_handed_back) expect_call(shape_.kind, form_, ours_.comm);
  }

  void check();

 private:
  // One buffer of the call, and the twin's copy.
  struct Buffer {
    struct Part {
      MPI_Aint offset;
      int count;
      MPI_Datatype type;
    };

    void allocate();
    std::byte* origin(std::vector<std::byte>& bytes) const {
      return displaced(bytes.data(), -lowest);
    }

    std::vector<Part> parts;
    MPI_Aint lowest = 0;  // The offset of the first guard byte.
    std::vector<std::byte> before;
    std::vector<std::byte> ours;
    std::vector<std::byte> twins;
    std::optional<cuda::Buffer> of_cuda;  // The call then has this, and `ours` is a copy of it.
  };

  using Units = std::function<int(int peer)>;

  void describe_movement();
  void describe_reduction();
  void describe_side(bool sends, bool has_many);
  void describe_vector(Side& side, Buffer& buffer, Layout layout, const Units& units);
  void bind(Side Call::* side, Buffer& buffer, cuda::Memory memory);
  MPI_Datatype at_address(MPI_Datatype type, const void* address);
  int units_between(int from, int to) const;
  void fill(Buffer& buffer);
  void clear_undefined(std::vector<std::byte>& result) const;
  std::string what() const;

  Shape shape_;
  int rank_;
  int size_;
  std::mt19937 random_;
  Form form_;
  Call ours_;
  Call twin_;
  Buffer send_;
  Buffer receive_;
  MPI_Aint result_end_ = 0;  // Of a reduce-scatter in place, which leaves the rest undefined.
  std::vector<MPI_Datatype> absolute_types_;
};

// Waits, and frees the request if it is persistent.
void finish(MPI_Request& request);

// A whole trial. A persistent request is started twice, with new data.
void compare(MPI_Comm comm, const Shape& shape, Form form = Form::blocking);

// The world, and a communicator whose ranks are in another order and may leave somebody out.
void for_each_communicator(const std::function<void(MPI_Comm)>& test);

// For going round a list.
template <class List>
const auto& nth(const List& list, int turn) {
  return list[static_cast<std::size_t>(turn) % list.size()];
}

}  // namespace sharp::test
