// Each intercepted call against its PMPI_ twin. They get the same memory, and must leave all of it
// the same: results, inputs, the gaps of a datatype and the guard bytes at each end.

#include <algorithm>
#include <array>
#include <complex>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

#include "harness.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kGuard = 32;

struct Memory {
  Memory(std::size_t size, std::mt19937& random) : bytes(size + 2 * kGuard) {
    // A short period that divides no size is as good as fresh numbers, and quicker.
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = i < 251 ? static_cast<unsigned char>(random()) : bytes[i - 251];
    }
  }
  unsigned char* data() { return bytes.data() + kGuard; }
  bool operator==(const Memory&) const = default;

  std::vector<unsigned char> bytes;
};

// `call` runs one of the two on the memory that it is given. `tidy` clears what may differ.
void compare(const char* collective, const std::string& what, const Memory& send,
             const Memory& receive, const std::function<int(bool, void*, void*)>& call,
             const std::function<void(Memory&)>& tidy = {}) {
  std::vector<std::pair<Memory, Memory>> after(2, {send, receive});
  for (const bool is_ours : {true, false}) {
    auto& [from, to] = after[is_ours ? 0 : 1];
    require(call(is_ours, from.data(), to.data()) == MPI_SUCCESS, what);
    if (tidy) tidy(to);
  }
  require(after[0] == after[1], collective + (" " + what));
  expect_taken(collective);
}

// The world, and communicators whose ranks are in another order or leave somebody out.
void for_each_communicator(const std::function<void(MPI_Comm)>& test) {
  const int rank = rank_in(MPI_COMM_WORLD);
  test(MPI_COMM_WORLD);
  MPI_Comm split{};
  const bool is_out = rank == 1 && size_of(MPI_COMM_WORLD) > 2;
  MPI_Comm_split(MPI_COMM_WORLD, is_out ? MPI_UNDEFINED : 0, -rank, &split);
  if (is_out) return;
  test(split);
  MPI_Comm_free(&split);
}

struct Element {
  const char* name;
  MPI_Datatype type;
  std::vector<MPI_Op> ops;
  std::size_t size;
  // Stores a number from -2 to 2, as near as the type can. Any order of reduction is then exact.
  void (*store)(void* to, int number);
};

template <class T>
Element element(const char* name, MPI_Datatype type, const std::vector<MPI_Op>& ops) {
  return {name, type, ops, sizeof(T), [](void* to, int number) {
            T value{};
            if constexpr (requires { value.imag(); }) {
              // No product has a part that is zero, whose sign would depend on the order.
              value = T(number == 0 ? 11 : number < 0 ? -13 : 17, number % 2 == 0 ? 1 : 2);
            } else {
              value = static_cast<T>(std::is_unsigned_v<T> ? std::abs(number) : number);
            }
            std::memcpy(to, &value, sizeof value);
          }};
}

std::vector<Element> elements() {
  const std::vector<MPI_Op> arithmetic{MPI_SUM, MPI_PROD};
  const std::vector<MPI_Op> ordered{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  const std::vector<MPI_Op> logical{MPI_LAND, MPI_LOR, MPI_LXOR};
  const std::vector<MPI_Op> bitwise{MPI_BAND, MPI_BOR, MPI_BXOR};
  std::vector<MPI_Op> fortran = ordered;
  fortran.insert(fortran.end(), bitwise.begin(), bitwise.end());
  std::vector<MPI_Op> all = fortran;
  all.insert(all.end(), logical.begin(), logical.end());
#define ELEMENT(T, type, ops) element<T>(#type, type, ops)
  Element fortran_logical = ELEMENT(int, MPI_LOGICAL, logical);
  fortran_logical.store = [](void* to, int number) { *static_cast<int*>(to) = number > 0 ? 1 : 0; };
  return {ELEMENT(char, MPI_CHAR, ordered), ELEMENT(signed char, MPI_SIGNED_CHAR, all),
          ELEMENT(unsigned char, MPI_UNSIGNED_CHAR, all), ELEMENT(short, MPI_SHORT, all),
          ELEMENT(unsigned short, MPI_UNSIGNED_SHORT, all), ELEMENT(int, MPI_INT, all),
          ELEMENT(unsigned, MPI_UNSIGNED, all), ELEMENT(long, MPI_LONG, all),
          ELEMENT(unsigned long, MPI_UNSIGNED_LONG, all), ELEMENT(long long, MPI_LONG_LONG, all),
          ELEMENT(unsigned long long, MPI_UNSIGNED_LONG_LONG, all),
          ELEMENT(std::int8_t, MPI_INT8_T, all), ELEMENT(std::uint8_t, MPI_UINT8_T, all),
          ELEMENT(std::int16_t, MPI_INT16_T, all), ELEMENT(std::uint16_t, MPI_UINT16_T, all),
          ELEMENT(std::int32_t, MPI_INT32_T, all), ELEMENT(std::uint32_t, MPI_UINT32_T, all),
          ELEMENT(std::int64_t, MPI_INT64_T, all), ELEMENT(std::uint64_t, MPI_UINT64_T, all),
          ELEMENT(MPI_Aint, MPI_AINT, fortran), ELEMENT(MPI_Count, MPI_COUNT, fortran),
          // Open MPI 4 compares these without their sign.
          ELEMENT(unsigned long long, MPI_OFFSET, fortran), ELEMENT(int, MPI_INTEGER, fortran),
          ELEMENT(std::int8_t, MPI_INTEGER1, fortran), ELEMENT(std::int16_t, MPI_INTEGER2, fortran),
          ELEMENT(std::int32_t, MPI_INTEGER4, fortran),
          ELEMENT(std::int64_t, MPI_INTEGER8, fortran), ELEMENT(float, MPI_FLOAT, ordered),
          ELEMENT(double, MPI_DOUBLE, ordered), ELEMENT(long double, MPI_LONG_DOUBLE, ordered),
          ELEMENT(float, MPI_REAL, ordered), ELEMENT(double, MPI_DOUBLE_PRECISION, ordered),
          ELEMENT(float, MPI_REAL4, ordered), ELEMENT(double, MPI_REAL8, ordered),
          ELEMENT(std::complex<float>, MPI_C_FLOAT_COMPLEX, arithmetic),
          ELEMENT(std::complex<double>, MPI_C_DOUBLE_COMPLEX, arithmetic),
          ELEMENT(std::complex<long double>, MPI_C_LONG_DOUBLE_COMPLEX, arithmetic),
          ELEMENT(std::complex<float>, MPI_CXX_FLOAT_COMPLEX, arithmetic),
          ELEMENT(std::complex<double>, MPI_CXX_DOUBLE_COMPLEX, arithmetic),
          ELEMENT(std::complex<long double>, MPI_CXX_LONG_DOUBLE_COMPLEX, arithmetic),
          ELEMENT(std::complex<float>, MPI_COMPLEX, arithmetic),
          ELEMENT(std::complex<double>, MPI_DOUBLE_COMPLEX, arithmetic),
          ELEMENT(std::complex<float>, MPI_COMPLEX8, arithmetic),
          ELEMENT(std::complex<double>, MPI_COMPLEX16, arithmetic),
          ELEMENT(bool, MPI_C_BOOL, logical), ELEMENT(bool, MPI_CXX_BOOL, logical), fortran_logical,
          ELEMENT(unsigned char, MPI_BYTE, bitwise)};
}

enum class Reducer : std::uint8_t { allreduce, reduce, reduce_scatter };

void compare_reduction(MPI_Comm comm, Reducer reducer, const Element& element, MPI_Op op, int count,
                       int root, bool in_place, std::mt19937& random) {
  const int sections = reducer == Reducer::reduce_scatter ? size_of(comm) : 1;
  const std::size_t part = static_cast<std::size_t>(count) * element.size;
  Memory send(part * static_cast<std::size_t>(sections), random);
  for (std::size_t at = 0; at + 2 * kGuard < send.bytes.size(); at += element.size) {
    element.store(send.data() + at, static_cast<int>(random() % 5) - 2);
  }
  in_place = in_place && (reducer != Reducer::reduce || rank_in(comm) == root);
  const Memory receive = in_place ? send : Memory(part, random);

  const auto call = [&](bool is_ours, void* from, void* to) {
    if (in_place) from = MPI_IN_PLACE;
    MPI_Datatype type = element.type;
    switch (reducer) {
      case Reducer::allreduce: return TWIN(Allreduce)(from, to, count, type, op, comm);
      case Reducer::reduce: return TWIN(Reduce)(from, to, count, type, op, root, comm);
      default: return TWIN(Reduce_scatter_block)(from, to, count, type, op, comm);
    }
  };
  const auto tidy = [&](Memory& result) {
    // What follows the result of a reduce-scatter in place, and the padding of a long double.
    std::fill(result.data() + part, &result.bytes.back() + 1 - kGuard, 0);
    if (std::strstr(element.name, "LONG_DOUBLE") == nullptr) return;
    for (std::size_t at = 0; at < part; at += 16) std::fill_n(result.data() + at + 10, 6, 0);
  };
  constexpr std::array kNames{"allreduce", "reduce", "reduce_scatter"};
  const auto op_number = std::ranges::find(element.ops, op) - element.ops.begin();
  compare(kNames[static_cast<std::size_t>(reducer)],
          std::to_string(count) + " " + element.name + ", op " + std::to_string(op_number), send,
          receive, call, tidy);
}

// A way to lay out ints, six to an element.
struct Layout {
  MPI_Datatype type;
  int count;  // That makes six ints.
};

std::vector<Layout> make_layouts() {
  std::vector<Layout> layouts{{MPI_INT, 6}, {MPI_2INT, 3}};
  const auto add = [&](int count, auto make, auto... arguments) {
    MPI_Datatype type{};
    make(arguments..., &type);
    MPI_Type_commit(&type);
    layouts.push_back({type, count});
    return type;
  };
  MPI_Datatype three = add(2, MPI_Type_contiguous, 3, MPI_INT);
  add(1, MPI_Type_contiguous, 2, add(2, MPI_Type_dup, three));
  MPI_Datatype strided = add(1, MPI_Type_vector, 3, 2, 5, MPI_INT);
  add(1, MPI_Type_contiguous, 1, strided);
  add(6, MPI_Type_create_resized, MPI_INT, MPI_Aint{0}, MPI_Aint{12});
  const std::array backwards{2, 1, 0};  // Without gaps, and yet not a run of bytes.
  add(2, MPI_Type_create_indexed_block, 3, 1, backwards.data(), MPI_INT);
  const std::array late{3};  // One run, which does not start at the buffer's address.
  add(1, MPI_Type_create_indexed_block, 1, 6, late.data(), MPI_INT);
  return layouts;
}

Memory memory_for(Layout layout, int elements, std::mt19937& random) {
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(layout.type, &lower, &extent);
  return {static_cast<std::size_t>(lower + extent * layout.count * elements), random};
}

void compare_movers(MPI_Comm comm, Layout out, Layout in, int elements, int root, bool in_place,
                    std::mt19937& random) {
  const Memory send = memory_for(out, elements * size_of(comm), random);
  const Memory receive = memory_for(in, elements * size_of(comm), random);
  const int sent = out.count * elements;
  const int received = in.count * elements;
  const bool root_in_place = in_place && rank_in(comm) == root;
  const std::string what = "of " + std::to_string(elements) + (in_place ? " in place" : "");

  compare("broadcast", what, send, receive, [&](bool is_ours, void*, void* to) {
    return TWIN(Bcast)(to, received, in.type, root, comm);
  });
  compare("allgather", what, send, receive, [&](bool is_ours, void* from, void* to) {
    return TWIN(Allgather)(in_place ? MPI_IN_PLACE : from, sent, out.type, to, received, in.type,
                           comm);
  });
  compare("alltoall", what, send, receive, [&](bool is_ours, void* from, void* to) {
    return TWIN(Alltoall)(in_place ? MPI_IN_PLACE : from, sent, out.type, to, received, in.type,
                          comm);
  });
  compare("gather", what, send, receive, [&](bool is_ours, void* from, void* to) {
    return TWIN(Gather)(root_in_place ? MPI_IN_PLACE : from, sent, out.type, to, received, in.type,
                        root, comm);
  });
  compare("scatter", what, send, receive, [&](bool is_ours, void* from, void* to) {
    return TWIN(Scatter)(from, sent, out.type, root_in_place ? MPI_IN_PLACE : to, received, in.type,
                         root, comm);
  });
}

}  // namespace

void reduction_twins() {
  std::mt19937 random(static_cast<unsigned>(rank_in(MPI_COMM_WORLD)));
  const std::vector<Element> all = elements();
  // Every pair of type and op. The rest goes round, with periods that share no factor.
  int turn = 0;
  for (const Element& element : all) {
    for (MPI_Op op : element.ops) {
      compare_reduction(MPI_COMM_WORLD, static_cast<Reducer>(turn % 3), element, op, 40 + turn % 7,
                        0, turn % 2 == 0, random);
      ++turn;
    }
  }
  const Element& real = *std::ranges::find(all, MPI_DOUBLE, &Element::type);
  for_each_communicator([&](MPI_Comm comm) {
    for (const int count : {1, 40001}) {
      for (const bool in_place : {false, true}) {
        compare_reduction(comm, Reducer::allreduce, real, MPI_SUM, count, 0, in_place, random);
        compare_reduction(comm, Reducer::reduce_scatter, real, MPI_SUM, count, 0, in_place, random);
        for (int root = 0; root < size_of(comm); ++root) {
          compare_reduction(comm, Reducer::reduce, real, MPI_SUM, count, root, in_place, random);
        }
      }
    }
  });
}

// Each rank has layouts of its own, as MPI allows.
void layout_twins() {
  std::mt19937 random(static_cast<unsigned>(rank_in(MPI_COMM_WORLD)));
  const std::vector<Layout> layouts = make_layouts();
  for_each_communicator([&](MPI_Comm comm) {
    const auto rank = static_cast<std::size_t>(rank_in(comm));
    for (std::size_t turn = 0; turn < 2 * layouts.size(); ++turn) {
      const Layout out = layouts[(turn + rank) % layouts.size()];
      const Layout in = layouts[(turn * 3 + rank * 2) % layouts.size()];
      compare_movers(comm, out, in, turn % 7 == 0 ? 5001 : 2,
                     static_cast<int>(turn) % size_of(comm), turn >= layouts.size(), random);
    }
    // A predefined type with a gap.
    compare_movers(comm, {MPI_DOUBLE_INT, 2}, {MPI_DOUBLE_INT, 2}, 3, 1, false, random);
    require(MPI_Barrier(comm) == MPI_SUCCESS);
    expect_taken("barrier");
  });
}

}  // namespace sharp::test
