// The collectives that only move data, against their PMPI_ twins. Each rank has layouts of its own,
// as MPI allows.

#include "trial.hpp"

namespace sharp::test {
namespace {

Shape movement_of(Kind kind, int turn, MPI_Comm comm) {
  const int rank = rank_in(comm);
  return {.kind = kind,
          .units = turn % 7 == 0 ? 5001 : 2,
          .root = turn,
          .seed = static_cast<unsigned>(turn),
          .out = nth(int_layouts(), turn + rank),
          .in = nth(int_layouts(), turn * 3 + rank * 2),
          .by_peer = int_layouts()};
}

// Four turns in a row are short and long, apart and in place.
Shape vector_of(Kind kind, Parts parts, int turn, MPI_Comm comm) {
  const int rank = rank_in(comm);
  const int variant = (turn - 1) % 4;
  Shape shape = movement_of(kind, turn, comm);
  shape.parts = parts;
  shape.in_place = variant % 2 == 1;
  shape.units = variant < 2 ? 3 : parts == Parts::equal ? 700 : 12001;
  shape.is_scattered = (turn + rank) % 3 != 0;
  shape.from_bottom = (turn + rank) % 7 == 0;
  shape.is_wide = (turn / 3 + rank) % 2 == 0;
  if (turn % 5 < 2) shape.out = shape.in = {};  // Nothing to pack.
  return shape;
}

// The columns of a matrix, as in the standard's examples. Each element reaches past the next one.
void move_columns(MPI_Comm comm) {
  MPI_Datatype column{};
  MPI_Datatype narrow{};
  MPI_Type_vector(6, 1, 10 * size_of(comm), MPI_INT, &column);
  MPI_Type_create_resized(column, 0, sizeof(int), &narrow);
  MPI_Type_commit(&narrow);
  for (const Kind kind : kVectorMovers) {
    Shape shape{.kind = kind, .units = 5, .parts = Parts::uneven, .root = 1, .is_scattered = true};
    (kind == Kind::scatterv ? shape.out : shape.in) = {narrow, 1};
    compare(comm, shape);
  }
  MPI_Type_free(&narrow);
  MPI_Type_free(&column);
}

}  // namespace

void layout_twins() {
  const int layouts = static_cast<int>(int_layouts().size());
  for_each_communicator([&](MPI_Comm comm) {
    for (const Kind kind : kMovers) {
      for (int turn = 0; turn < 2 * layouts; ++turn) {
        Shape shape = movement_of(kind, turn, comm);
        shape.in_place = turn >= layouts;
        compare(comm, shape);
      }
      // A predefined type with a gap, and then no data.
      const Layout pairs{MPI_DOUBLE_INT, 2};
      compare(comm, {.kind = kind, .units = 3, .root = 1, .out = pairs, .in = pairs});
      compare(comm, {.kind = kind, .units = 0});
    }
    compare(comm, {.kind = Kind::barrier});
  });
}

void vector_twins() {
  for_each_communicator([](MPI_Comm comm) {
    int turn = comm == MPI_COMM_WORLD ? 0 : 1000;
    for (const Kind kind : kVectorMovers) {
      for (const Parts parts : kAllParts) {
        for (int variant = 0; variant < 4; ++variant) {
          compare(comm, vector_of(kind, parts, ++turn, comm));
        }
      }
      compare(comm, {.kind = kind, .units = 0, .is_scattered = true});
    }
    move_columns(comm);
  });
}

}  // namespace sharp::test
