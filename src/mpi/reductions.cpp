#include "mpi/reductions.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <type_traits>

namespace sharp::mpi {
namespace {

template <class Value, class Index>
struct Pair {
  Value value;
  Index index;
};

template <class Value, class Index>
void copy_pairs(void* to, const void* from, std::size_t count) {
  using Element = Pair<Value, Index>;
  constexpr std::size_t kIndex = offsetof(Element, index);
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  for (std::size_t at = 0; at < count * sizeof(Element); at += sizeof(Element)) {
    std::memcpy(out + at, in + at, sizeof(Value));
    std::memcpy(out + at + kIndex, in + at + kIndex, sizeof(Index));
  }
}

template <class Value, class Index = int>
std::pair<MPI_Datatype, Reduction> pair_type(MPI_Datatype handle, fi_datatype value) {
  Datatype elements = Datatype::plain(handle, sizeof(Pair<Value, Index>));
  elements.is_run = elements.size == sizeof(Value) + sizeof(Index);
  if (!elements.is_run) elements.copy_fields = copy_pairs<Value, Index>;
  return {handle, {FI_NOOP, value, std::is_integral_v<Index> ? FI_INT32 : value, elements}};
}

}  // namespace

Reductions::Reductions()
    : ops_{{MPI_SUM, FI_SUM},      {MPI_MAX, FI_MAX},          {MPI_MIN, FI_MIN},
           {MPI_PROD, FI_PROD},    {MPI_LAND, FI_LAND},        {MPI_LOR, FI_LOR},
           {MPI_LXOR, FI_LXOR},    {MPI_BAND, FI_BAND},        {MPI_BOR, FI_BOR},
           {MPI_BXOR, FI_BXOR},    {MPI_MAXLOC, SHARP_MAXLOC}, {MPI_MINLOC, SHARP_MINLOC},
           {MPI_REPLACE, FI_NOOP}, {MPI_NO_OP, FI_NOOP},       {MPI_OP_NULL, FI_NOOP},
           {MPI_Op{}, FI_NOOP}},
      pairs_{pair_type<float>(MPI_FLOAT_INT, FI_FLOAT),
             pair_type<double>(MPI_DOUBLE_INT, FI_DOUBLE),
             pair_type<long double>(MPI_LONG_DOUBLE_INT, FI_LONG_DOUBLE),
             pair_type<short>(MPI_SHORT_INT, FI_INT16),
             pair_type<int>(MPI_2INT, FI_INT32),
             pair_type<long>(MPI_LONG_INT, sizeof(long) == 8 ? FI_INT64 : FI_INT32),
             pair_type<int>(MPI_2INTEGER, FI_INT32),
             pair_type<float, float>(MPI_2REAL, FI_FLOAT),
             pair_type<double, double>(MPI_2DOUBLE_PRECISION, FI_DOUBLE)} {
  const auto add = [&](Family family, std::initializer_list<MPI_Datatype> datatypes) {
    for (MPI_Datatype datatype : datatypes) families_.emplace(datatype, family);
  };
  add(Family::c_signed, {MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
                         MPI_INT16_T, MPI_INT32_T, MPI_INT64_T});
  add(Family::c_unsigned,
      {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
       MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T});
  // Not in the standard, but libraries take it, and it is the default of OSU's benchmarks.
  add(std::is_signed_v<char> ? Family::c_signed : Family::c_unsigned, {MPI_CHAR});
  add(Family::fortran_integer, {MPI_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8,
                                MPI_AINT, MPI_OFFSET, MPI_COUNT});
  add(Family::floating,
      {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8});
  add(Family::long_floating, {MPI_LONG_DOUBLE});
  add(Family::complex,
      {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX,
       MPI_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16});
  add(Family::long_complex, {MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX});
  add(Family::c_logical, {MPI_C_BOOL, MPI_CXX_BOOL});
  add(Family::fortran_logical, {MPI_LOGICAL});
  add(Family::byte, {MPI_BYTE});
  // A datatype that the library or its header lacks is null, and must not be translated.
  families_.erase(MPI_Datatype{});
  families_.erase(library().no_type);
}

// FI_VOID for a size that the provider lacks. A Fortran real of 16 bytes is not a long double.
fi_datatype Reductions::datatype_of(Family family, MPI_Count size) {
  switch (family) {
    case Family::floating: return size == 4 ? FI_FLOAT : size == 8 ? FI_DOUBLE : FI_VOID;
    case Family::complex:
      return size == 8 ? FI_FLOAT_COMPLEX : size == 16 ? FI_DOUBLE_COMPLEX : FI_VOID;
    case Family::long_floating: return size == sizeof(long double) ? FI_LONG_DOUBLE : FI_VOID;
    case Family::long_complex:
      return size == 2 * sizeof(long double) ? FI_LONG_DOUBLE_COMPLEX : FI_VOID;
    default: break;
  }
  const bool is_signed = family == Family::c_signed || family == Family::fortran_integer;
  switch (size) {
    case 1: return is_signed ? FI_INT8 : FI_UINT8;
    case 2: return is_signed ? FI_INT16 : FI_UINT16;
    case 4: return is_signed ? FI_INT32 : FI_UINT32;
    case 8: return is_signed ? FI_INT64 : FI_UINT64;
    default: return FI_VOID;
  }
}

// FI_NOOP if the standard does not define it.
fi_op Reductions::op_for(Family family, fi_op op) {
  const bool is_logical = op == FI_LAND || op == FI_LOR || op == FI_LXOR;
  const bool is_bitwise = op == FI_BAND || op == FI_BOR || op == FI_BXOR;
  switch (family) {
    case Family::c_signed:
    case Family::c_unsigned: return op;
    case Family::fortran_integer: return is_logical ? FI_NOOP : op;
    case Family::floating:
    case Family::long_floating: return is_logical || is_bitwise ? FI_NOOP : op;
    case Family::complex:
    case Family::long_complex: return op == FI_SUM || op == FI_PROD ? op : FI_NOOP;
    case Family::c_logical: return is_logical ? op : FI_NOOP;
    case Family::byte: return is_bitwise ? op : FI_NOOP;
    case Family::fortran_logical: break;
  }
  // Compilers write .true. as 1 or as -1, and the bitwise operations keep either.
  return op == FI_LAND ? FI_BAND : op == FI_LOR ? FI_BOR : op == FI_LXOR ? FI_BXOR : FI_NOOP;
}

bool Reductions::describe(MPI_Datatype datatype, Datatype& found) const {
  if (datatype == MPI_Datatype{} || datatype == library().no_type) return false;
  if (families_.contains(datatype)) {
    MPI_Count size = 0;
    check(library().Type_size_x(datatype, &size));
    found = Datatype::plain(datatype, static_cast<std::size_t>(size));
  } else {
    found = Datatype::examine(datatype);
  }
  return true;
}

Outcome Reductions::find(MPI_Datatype datatype, MPI_Op op, Reduction& found) const {
  found = {};
  if (!describe(datatype, found.elements)) return Outcome::invalid;
  const auto known = std::ranges::find(ops_, op, &std::pair<MPI_Op, int>::first);
  found.op = known != ops_.end() ? known->second : SHARP_USER_OP;
  switch (found.op) {
    case FI_NOOP: return Outcome::invalid;
    case SHARP_USER_OP: return Outcome::taken;
    case SHARP_MINLOC:
    case SHARP_MAXLOC: return find_pair(datatype, found.op, found);
    default: break;
  }
  const auto family = families_.find(datatype);
  if (family == families_.end()) return Outcome::datatype;
  found.datatype = datatype_of(family->second, found.elements.extent);
  found.op = op_for(family->second, static_cast<fi_op>(found.op));
  return found.datatype == FI_VOID || found.op == FI_NOOP ? Outcome::datatype : Outcome::taken;
}

// Fortran's pairs have another extent if MPI was built with wider default types.
Outcome Reductions::find_pair(MPI_Datatype datatype, int op, Reduction& found) const {
  const auto pair = pairs_.find(datatype);
  if (pair == pairs_.end() || pair->second.elements.extent != found.elements.extent) {
    return Outcome::datatype;
  }
  found = pair->second;
  found.op = op;
  return Outcome::taken;
}

}  // namespace sharp::mpi
