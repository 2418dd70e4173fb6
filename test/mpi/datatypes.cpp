#include "datatypes.hpp"

#include <array>
#include <complex>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

namespace sharp::test {
namespace {

template <class T>
void store(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
Element scalar(const char* name, MPI_Datatype type, const std::vector<MPI_Op>& ops) {
  return {name, type, ops, [](std::byte* to, unsigned random) {
            const int number = static_cast<int>(random % 5) - 2;
            if constexpr (requires(T value) { value.imag(); }) {
              // No product has a part that is zero, whose sign would depend on the order.
              store(to, T(number == 0 ? 11 : number < 0 ? -13 : 17, number % 2 == 0 ? 1 : 2));
            } else {
              store(to, static_cast<T>(std::is_unsigned_v<T> ? std::abs(number) : number));
            }
          }};
}

// There are few values, so that many tie, and the lowest index must win whichever rank has it.
template <class Value, class Index = int>
Element located(const char* name, MPI_Datatype type) {
  return {name, type, {MPI_MINLOC, MPI_MAXLOC}, [](std::byte* to, unsigned random) {
            struct Pair {
              Value value;
              Index index;
            };
            store(to, static_cast<Value>(static_cast<int>(random % 3) - 1));
            store(to + offsetof(Pair, index),
                  static_cast<Index>(static_cast<int>(random / 3 % 100) - 10));
          }};
}

// Where the ints of a datatype lie.
struct TypeMap {
  MPI_Aint extent = 0;
  std::vector<MPI_Aint> offsets{};
};

struct TaughtTypes {
  std::mutex mutex;
  std::map<MPI_Datatype, TypeMap> maps;
};

TaughtTypes& taught_types() {
  static TaughtTypes types;
  return types;
}

// The halves of an int are the odd a and the b of a function ax + b. Composition is associative,
// and its result depends on every operand and on their order.
std::uint32_t compose(std::uint32_t left, std::uint32_t right) {
  const std::uint32_t factor = left >> 16 | 1;
  return factor * (right >> 16 | 1) << 16 | ((factor * right + left) & 0xffff);
}

template <bool Commutes, class Count>
void user_op(void* in, void* in_out, Count* count, MPI_Datatype* type) {
  const std::scoped_lock lock(taught_types().mutex);
  const auto found = taught_types().maps.find(*type);
  require(found != taught_types().maps.end(), "a user op gets the handle that the call was given");
  const TypeMap& map = found->second;
  for (Count i = 0; i < *count; ++i) {
    for (const MPI_Aint offset : map.offsets) {
      const MPI_Aint at = i * map.extent + offset;
      const auto left = *reinterpret_cast<std::uint32_t*>(displaced(in, at));
      auto& right = *reinterpret_cast<std::uint32_t*>(displaced(in_out, at));
      right = Commutes ? left + right + 1 : compose(left, right);
    }
  }
}

std::vector<Layout> make_int_layouts() {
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
  const std::array early{-4, 1};  // It starts before the buffer's address.
  add(1, MPI_Type_create_indexed_block, 2, 3, early.data(), MPI_INT);
  for (const Layout& layout : layouts) teach_user_ops(layout.type);
  return layouts;
}

}  // namespace

const std::vector<Layout>& int_layouts() {
  static const std::vector<Layout> layouts = make_int_layouts();
  return layouts;
}

std::vector<Element> scalar_elements() {
  const std::vector<MPI_Op> arithmetic{MPI_SUM, MPI_PROD};
  const std::vector<MPI_Op> ordered{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  const std::vector<MPI_Op> logical{MPI_LAND, MPI_LOR, MPI_LXOR};
  const std::vector<MPI_Op> bitwise{MPI_BAND, MPI_BOR, MPI_BXOR};
  std::vector<MPI_Op> fortran = ordered;
  fortran.insert(fortran.end(), bitwise.begin(), bitwise.end());
  std::vector<MPI_Op> all = fortran;
  all.insert(all.end(), logical.begin(), logical.end());
#define ELEMENT(T, type, ops) scalar<T>(#type, type, ops)
  Element fortran_logical = ELEMENT(int, MPI_LOGICAL, logical);
  fortran_logical.store = [](std::byte* to, unsigned random) { store(to, random % 2); };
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

std::vector<Element> pair_elements() {
  return {located<float>("MPI_FLOAT_INT", MPI_FLOAT_INT),
          located<double>("MPI_DOUBLE_INT", MPI_DOUBLE_INT),
          located<long>("MPI_LONG_INT", MPI_LONG_INT),
          located<int>("MPI_2INT", MPI_2INT),
          located<short>("MPI_SHORT_INT", MPI_SHORT_INT),
          located<long double>("MPI_LONG_DOUBLE_INT", MPI_LONG_DOUBLE_INT),
          located<int>("MPI_2INTEGER", MPI_2INTEGER),
          located<float, float>("MPI_2REAL", MPI_2REAL),
          located<double, double>("MPI_2DOUBLE_PRECISION", MPI_2DOUBLE_PRECISION)};
}

MPI_Op make_user_op(bool commutes, bool is_wide) {
  MPI_Op op{};
  const int commute = commutes ? 1 : 0;
  if (MPI_VERSION >= 4 && is_wide) {
    call_by_name("MPI_Op_create_c", commutes ? user_op<true, MPI_Count> : user_op<false, MPI_Count>,
                 commute, &op);
  } else {
    MPI_Op_create(commutes ? user_op<true, int> : user_op<false, int>, commute, &op);
  }
  return op;
}

// The ints are wherever unpacking an element writes.
void teach_user_ops(MPI_Datatype type) {
  MPI_Aint first = 0;
  MPI_Aint span = 0;
  int size = 0;
  MPI_Type_get_true_extent(type, &first, &span);
  MPI_Type_size(type, &size);
  const std::vector<char> packed(static_cast<std::size_t>(size), 1);
  std::vector<int> cells(static_cast<std::size_t>(span) / sizeof(int));
  int position = 0;
  MPI_Unpack(packed.data(), size, &position, displaced(cells.data(), -first), 1, type,
             MPI_COMM_SELF);
  TypeMap map{extent_of(type)};
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != 0) map.offsets.push_back(first + static_cast<MPI_Aint>(i * sizeof(int)));
  }
  const std::scoped_lock lock(taught_types().mutex);
  taught_types().maps[type] = std::move(map);
}

MPI_Aint extent_of(MPI_Datatype type) {
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(type, &lower, &extent);
  return extent;
}

}  // namespace sharp::test
