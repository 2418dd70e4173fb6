#include "mpi/type_map.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "mpi/type_contents.hpp"

namespace sharp::mpi {
namespace {

using Numbers = std::span<const MPI_Count>;

void append_run(std::vector<Run>& runs, const Run& run) {
  if (run.size == 0) return;
  Run* last = runs.empty() ? nullptr : &runs.back();
  if (last != nullptr && last->offset + static_cast<MPI_Count>(last->size) == run.offset &&
      last->packed_offset + last->size == run.packed_offset) {
    last->size += run.size;
  } else {
    runs.push_back(run);
  }
}

// The runs of one element.
struct TypeMap {
  void repeat_into(std::vector<Run>& all, std::size_t count, MPI_Count offset,
                   std::size_t packed_offset) const {
    if (runs.size() == 1 && runs[0].size == size && std::cmp_equal(size, extent)) {
      return append_run(all, {offset + runs[0].offset, packed_offset, count * size});
    }
    for (std::size_t i = 0; i < count; ++i, offset += extent, packed_offset += size) {
      for (const Run& run : runs) {
        append_run(all, {offset + run.offset, packed_offset + run.packed_offset, run.size});
      }
    }
  }
  // Appends `count` elements of another type.
  void add(const TypeMap& element, MPI_Count count, MPI_Count offset) {
    element.repeat_into(runs, static_cast<std::size_t>(count), offset, size);
    size += static_cast<std::size_t>(count) * element.size;
  }

  std::vector<Run> runs{};
  std::size_t size = 0;
  MPI_Count extent = 0;
};

// The only predefined types with gaps are the pairs of a value and an int.
TypeMap map_pair(const Datatype& type) {
  const Library& mpi = library();
  MPI_Count size = 0;
  MPI_Count lower = 0;
  MPI_Count span = 0;
  check(mpi.Type_size_x(type.handle, &size));
  check(mpi.Type_get_true_extent_x(type.handle, &lower, &span));
  const std::size_t value = static_cast<std::size_t>(size) - sizeof(int);
  const std::size_t index_at = static_cast<std::size_t>(span) - sizeof(int);
  const bool keeps_padding = type.copy_fields != nullptr;
  TypeMap map{{{0, 0, value}}, type.size, type.extent};
  append_run(map.runs,
             {static_cast<MPI_Count>(index_at), keeps_padding ? index_at : value, sizeof(int)});
  return map;
}

// The indices that a type takes in one dimension of an array: blocks of `length`, every `period`.
struct Dimension {
  MPI_Count size;
  MPI_Count first;
  MPI_Count length;
  MPI_Count period;
};

TypeMap map_array(TypeMap element, std::vector<Dimension> dimensions, MPI_Count order) {
  if (order != MPI_ORDER_C && order != MPI_ORDER_FORTRAN) return {};
  if (order == MPI_ORDER_C) std::ranges::reverse(dimensions);
  for (const auto& [size, first, length, period] : dimensions) {
    TypeMap row{.extent = size * element.extent};
    for (MPI_Count at = first; at < size; at += period) {
      row.add(element, std::min(length, size - at), at * element.extent);
    }
    element = std::move(row);
  }
  return element;
}

// The arguments are ndims, sizes, subsizes, starts and order.
std::vector<Dimension> read_subarray(Numbers numbers) {
  const auto count = static_cast<std::size_t>(numbers[0]);
  std::vector<Dimension> dimensions;
  for (std::size_t i = 1; i <= count; ++i) {
    dimensions.push_back({numbers[i], numbers[2 * count + i], numbers[count + i], numbers[i]});
  }
  return dimensions;
}

// The arguments are size, rank, ndims, gsizes, distribs, dargs, psizes and order. The grid of
// processes is in C's order, whatever the array's.
std::vector<Dimension> read_darray(Numbers numbers) {
  const auto count = static_cast<std::size_t>(numbers[2]);
  std::vector<Dimension> dimensions(count);
  MPI_Count rank = numbers[1];
  for (std::size_t i = count; i-- > 0;) {
    const auto argument = [&](std::size_t array) { return numbers[3 + array * count + i]; };
    const MPI_Count size = argument(0);
    const MPI_Count distribution = argument(1);
    const MPI_Count processes = argument(3);
    MPI_Count length = argument(2);
    if (distribution == MPI_DISTRIBUTE_NONE || length == MPI_DISTRIBUTE_DFLT_DARG) {
      length = distribution == MPI_DISTRIBUTE_CYCLIC ? 1 : (size + processes - 1) / processes;
    }
    dimensions[i] = {size, rank % processes * length, length, processes * length};
    rank /= processes;
  }
  return dimensions;
}

// For the constructors that make blocks of one type. Their first argument is the count.
TypeMap map_blocks(int combiner, Numbers numbers, const TypeMap& element) {
  const auto count = static_cast<std::size_t>(numbers[0]);
  const bool is_strided = combiner == MPI_COMBINER_VECTOR || combiner == MPI_COMBINER_HVECTOR;
  const bool has_lengths = combiner == MPI_COMBINER_INDEXED || combiner == MPI_COMBINER_HINDEXED;
  const bool counts_bytes = combiner == MPI_COMBINER_HVECTOR || combiner == MPI_COMBINER_HINDEXED ||
                            combiner == MPI_COMBINER_HINDEXED_BLOCK;
  const Numbers places = numbers.subspan(has_lengths ? 1 + count : 2);
  TypeMap map;
  for (std::size_t i = 0; i < count; ++i) {
    const MPI_Count place = is_strided ? static_cast<MPI_Count>(i) * places[0] : places[i];
    map.add(element, numbers[has_lengths ? 1 + i : 1], place * (counts_bytes ? 1 : element.extent));
  }
  return map;
}

TypeMap map_type(const Datatype& type) {
  if (type.is_run || type.size == 0) return {{{0, 0, type.size}}, type.size, type.extent};
  const Envelope envelope(type.handle);
  if (envelope.is_predefined()) return map_pair(type);

  const Contents made(type.handle, envelope);
  const Numbers numbers = made.numbers;
  const auto inner = [&](std::size_t i) { return map_type(Datatype::examine(made.types[i])); };
  TypeMap map;
  switch (envelope.combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED: map = inner(0); break;
    case MPI_COMBINER_CONTIGUOUS: map.add(inner(0), numbers[0], 0); break;
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK: map = map_blocks(envelope.combiner, numbers, inner(0)); break;
    case MPI_COMBINER_STRUCT:
      for (std::size_t i = 0; i < made.types.size(); ++i) {
        map.add(inner(i), numbers[1 + i], numbers[1 + made.types.size() + i]);
      }
      break;
    case MPI_COMBINER_SUBARRAY:
      map = map_array(inner(0), read_subarray(numbers), numbers.back());
      break;
    case MPI_COMBINER_DARRAY:
      map = map_array(inner(0), read_darray(numbers), numbers.back());
      break;
    default: break;
  }
  if (map.size != type.size) {
    throw Failure(MPI_ERR_TYPE, fmt::format("cannot find the bytes of a datatype with combiner {}",
                                            envelope.combiner));
  }
  map.extent = type.extent;
  return map;
}

}  // namespace

void add_runs(std::vector<Run>& runs, const Datatype& type, std::size_t count, MPI_Count offset,
              std::size_t packed_offset) {
  if (count > 0) map_type(type).repeat_into(runs, count, offset, packed_offset);
}

}  // namespace sharp::mpi
