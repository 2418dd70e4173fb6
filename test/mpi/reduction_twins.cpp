// Reductions and scans against their PMPI_ twins.
//
// Trying every combination would take too long, so most choices go round, with periods that share
// no factor.

#include <algorithm>

#include "trial.hpp"

namespace sharp::test {
namespace {

Shape reduction_of(const Element& element, MPI_Op op, Kind kind, int turn) {
  return {.kind = kind,
          .units = 40 + turn % 7,
          .parts = nth(kAllParts, turn),
          .root = turn % 11,
          .in_place = turn % 13 % 2 == 0,
          .op = op,
          .element = &element,
          .seed = static_cast<unsigned>(turn),
          .in = {element.type, 1}};
}

}  // namespace

void reduction_twins() {
  const std::vector<Element> all = scalar_elements();
  int turn = 0;
  for (const Element& element : all) {
    for (MPI_Op op : element.ops) {
      compare(MPI_COMM_WORLD, reduction_of(element, op, nth(kReducers, turn), turn));
      ++turn;
    }
  }
  const Element& real = *std::ranges::find(all, MPI_DOUBLE, &Element::type);
  for_each_communicator([&](MPI_Comm comm) {
    int round = 0;
    for (const Kind kind : kReducers) {
      for (int root = 0; root < (kind == Kind::reduce ? size_of(comm) : 1); ++root) {
        for (const int units : {0, 1, 40001}) {
          for (const bool in_place : {false, true}) {
            Shape shape = reduction_of(real, MPI_SUM, kind, ++round);
            shape.units = units;
            shape.root = root;
            shape.in_place = in_place;
            compare(comm, shape);
          }
        }
      }
    }
  });
}

// The padding of each pair holds other data, which must survive.
void pair_twins() {
  int turn = 0;
  for (const Element& element : pair_elements()) {
    for (const Kind kind : kReducers) {
      Shape shape = reduction_of(element, nth(element.ops, turn + turn / 6), kind, turn);
      if (turn % 5 < 2) shape.units = turn % 5 == 0 ? 9001 : 1;
      compare(MPI_COMM_WORLD, shape, nth(kForms, turn % 7 % 4));
      ++turn;
    }
  }
}

void user_op_twins() {
  const std::vector<Layout>& layouts = int_layouts();
  std::array ops{make_user_op(false), make_user_op(true), make_user_op(false, true)};
  int turn = 0;
  for (const Layout& layout : layouts) {
    for (const Kind kind : kReducers) {
      compare(MPI_COMM_WORLD,
              {.kind = kind,
               .units = turn % 7 == 0 ? 5001 : 1 + turn % 4,
               .parts = nth(kAllParts, turn),
               .root = turn % 11,
               .in_place = turn % 13 % 2 == 0,
               .op = nth(ops, turn % 5),
               .seed = static_cast<unsigned>(turn),
               .in = layout,
               .from_bottom = turn % 17 < 5,
               .is_wide = (rank_in(MPI_COMM_WORLD) + turn) % 2 == 0},
              nth(kForms, turn % 19 % 4));
      ++turn;
    }
  }
  for (MPI_Op& op : ops) MPI_Op_free(&op);
}

// An op that does not commute. It is for sizes that are no power of two, and for hosts whose ranks
// are not consecutive, which the second communicator has wherever there are several hosts.
void rank_order_twins() {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Op op = make_user_op(false);
  MPI_Comm interleaved{};
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 2, &interleaved);
  int turn = 0;
  for (MPI_Comm comm : {MPI_COMM_WORLD, interleaved}) {
    for (const Kind kind : kReducers) {
      for (const int units : {1, 100, 12001}) {
        compare(comm,
                {.kind = kind,
                 .units = units,
                 .parts = Parts::uneven,
                 .root = turn,
                 .in_place = turn % 5 < 2,
                 .op = op,
                 .seed = static_cast<unsigned>(turn),
                 .in = nth(int_layouts(), turn % 7 < 4 ? 0 : turn)},
                turn % 4 == 0 ? Form::nonblocking : Form::blocking);
        ++turn;
      }
    }
  }
  MPI_Comm_free(&interleaved);
  MPI_Op_free(&op);
}

}  // namespace sharp::test
