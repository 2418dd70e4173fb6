#pragma once

#include <sharp/ext.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// MPI's collective functions: their names, and where each has its arguments.
namespace sharp::mpi {

enum class Kind : std::uint8_t {
  barrier,
  bcast,
  allreduce,
  reduce,
  reduce_scatter_block,
  reduce_scatter,
  scan,
  exscan,
  allgather,
  allgatherv,
  gather,
  gatherv,
  scatter,
  scatterv,
  alltoall,
  alltoallv,
  alltoallw,
  // These always go to MPI.
  neighbor_allgather,
  neighbor_allgatherv,
  neighbor_alltoall,
  neighbor_alltoallv,
  neighbor_alltoallw,
};

constexpr std::size_t index(Kind kind) {
  return static_cast<std::size_t>(kind);
}
inline constexpr std::size_t kOffloadedKinds = index(Kind::neighbor_allgather);
inline constexpr std::size_t kKinds = index(Kind::neighbor_alltoallw) + 1;

// The position of an argument in the blocking form's list.
using Position = int;
inline constexpr Position kAbsent = -1;

struct BufferPositions {
  Position address = kAbsent;
  Position count = kAbsent;
  Position type = kAbsent;
  // These three are arrays, by rank.
  Position counts = kAbsent;
  Position displacements = kAbsent;
  Position types = kAbsent;
};

struct KindInfo {
  constexpr bool reduces() const { return op != kAbsent; }
  constexpr bool has_root() const { return root != kAbsent; }
  constexpr bool is_vector() const { return send.counts != kAbsent || receive.counts != kAbsent; }

  std::string_view name;  // Without MPI_.
  int coll;               // As in sharp_collective.
  Position comm;          // The last, but for the info and the request of the other forms.
  BufferPositions send{};
  BufferPositions receive{};
  Position op = kAbsent;
  Position root = kAbsent;
};

inline constexpr auto kKindInfo = [] {
  constexpr Position kNo = kAbsent;
  constexpr int kNone = -1;
  // A broadcast or a reduction has its one count and datatype in both buffers.
  constexpr BufferPositions kSend{0, 1, 2};
  constexpr BufferPositions kReceive{3, 4, 5};
  constexpr BufferPositions kOperand{0, 2, 3};
  constexpr BufferPositions kResult{1, 2, 3};
  constexpr BufferPositions kGathered{3, kNo, 6, 4, 5};
  constexpr BufferPositions kSendV{0, kNo, 3, 1, 2};
  constexpr BufferPositions kReceiveV{4, kNo, 7, 5, 6};
  constexpr BufferPositions kSendW{0, kNo, kNo, 1, 2, 3};
  constexpr BufferPositions kReceiveW{4, kNo, kNo, 5, 6, 7};
  return std::array<KindInfo, kKinds>{{
      {"Barrier", FI_BARRIER, 0},
      {"Bcast", FI_BROADCAST, 4, kSend, kSend, kNo, 3},
      {"Allreduce", FI_ALLREDUCE, 5, kOperand, kResult, 4},
      {"Reduce", FI_REDUCE, 6, kOperand, kResult, 4, 5},
      {"Reduce_scatter_block", FI_REDUCE_SCATTER, 5, kOperand, kResult, 4},
      {"Reduce_scatter", SHARP_REDUCE_SCATTERV, 5, {0, kNo, 3}, {1, kNo, 3, 2}, 4},
      {"Scan", SHARP_SCAN, 5, kOperand, kResult, 4},
      {"Exscan", SHARP_EXSCAN, 5, kOperand, kResult, 4},
      {"Allgather", FI_ALLGATHER, 6, kSend, kReceive},
      {"Allgatherv", SHARP_ALLGATHERV, 7, kSend, kGathered},
      {"Gather", FI_GATHER, 7, kSend, kReceive, kNo, 6},
      {"Gatherv", SHARP_GATHERV, 8, kSend, kGathered, kNo, 7},
      {"Scatter", FI_SCATTER, 7, kSend, kReceive, kNo, 6},
      {"Scatterv", SHARP_SCATTERV, 8, kSendV, {4, 5, 6}, kNo, 7},
      {"Alltoall", FI_ALLTOALL, 6, kSend, kReceive},
      {"Alltoallv", SHARP_ALLTOALLV, 8, kSendV, kReceiveV},
      {"Alltoallw", SHARP_ALLTOALLV, 8, kSendW, kReceiveW},
      {"Neighbor_allgather", kNone, 6, kSend, kReceive},
      {"Neighbor_allgatherv", kNone, 7, kSend, kGathered},
      {"Neighbor_alltoall", kNone, 6, kSend, kReceive},
      {"Neighbor_alltoallv", kNone, 8, kSendV, kReceiveV},
      {"Neighbor_alltoallw", kNone, 8, kSendW, kReceiveW},
  }};
}();

constexpr const KindInfo& info(Kind kind) {
  return kKindInfo[index(kind)];
}

enum class Form : std::uint8_t { blocking, nonblocking, persistent };
inline constexpr std::size_t kForms = 3;
inline constexpr std::size_t kFunctions = kKinds * kForms;

struct Function {
  static constexpr Function at(std::size_t index) {
    return {static_cast<Kind>(index / kForms), static_cast<Form>(index % kForms)};
  }
  // It is the same for the form with large counts.
  constexpr std::size_t index() const {
    return mpi::index(kind) * kForms + static_cast<std::size_t>(form);
  }
  // A request is the last argument, and a persistent call has an info before it.
  constexpr std::size_t arity() const {
    return static_cast<std::size_t>(info(kind).comm) + 1 + static_cast<std::size_t>(form);
  }
  // Such as MPI_Iallreduce or MPI_Allreduce_init.
  const std::string& name() const;
  std::string short_name() const { return name().substr(std::string_view("MPI_").size()); }

  Kind kind{};
  Form form{};
  bool has_large_counts = false;  // The form of MPI 4 that ends in _c.
};

}  // namespace sharp::mpi

// Applies a macro to the name of each kind as it stands in MPI_Name, MPI_Iname and Fortran's
// MPI_NAME, and to the number of arguments of its three forms. The barrier, which has no form with
// large counts and takes no buffer, is apart.
// clang-format off
#define SHARP_FOR_BARRIER(apply) apply(Barrier, barrier, BARRIER, 1, 2, 3)
#define SHARP_FOR_KINDS_WITH_DATA(apply)                                          \
  apply(Bcast, bcast, BCAST, 5, 6, 7)                                             \
  apply(Allreduce, allreduce, ALLREDUCE, 6, 7, 8)                                 \
  apply(Reduce, reduce, REDUCE, 7, 8, 9)                                          \
  apply(Reduce_scatter_block, reduce_scatter_block, REDUCE_SCATTER_BLOCK, 6, 7, 8) \
  apply(Reduce_scatter, reduce_scatter, REDUCE_SCATTER, 6, 7, 8)                  \
  apply(Scan, scan, SCAN, 6, 7, 8)                                                \
  apply(Exscan, exscan, EXSCAN, 6, 7, 8)                                          \
  apply(Allgather, allgather, ALLGATHER, 7, 8, 9)                                 \
  apply(Allgatherv, allgatherv, ALLGATHERV, 8, 9, 10)                             \
  apply(Gather, gather, GATHER, 8, 9, 10)                                         \
  apply(Gatherv, gatherv, GATHERV, 9, 10, 11)                                     \
  apply(Scatter, scatter, SCATTER, 8, 9, 10)                                      \
  apply(Scatterv, scatterv, SCATTERV, 9, 10, 11)                                  \
  apply(Alltoall, alltoall, ALLTOALL, 7, 8, 9)                                    \
  apply(Alltoallv, alltoallv, ALLTOALLV, 9, 10, 11)                               \
  apply(Alltoallw, alltoallw, ALLTOALLW, 9, 10, 11)                               \
  apply(Neighbor_allgather, neighbor_allgather, NEIGHBOR_ALLGATHER, 7, 8, 9)      \
  apply(Neighbor_allgatherv, neighbor_allgatherv, NEIGHBOR_ALLGATHERV, 8, 9, 10)  \
  apply(Neighbor_alltoall, neighbor_alltoall, NEIGHBOR_ALLTOALL, 7, 8, 9)         \
  apply(Neighbor_alltoallv, neighbor_alltoallv, NEIGHBOR_ALLTOALLV, 9, 10, 11)    \
  apply(Neighbor_alltoallw, neighbor_alltoallw, NEIGHBOR_ALLTOALLW, 9, 10, 11)
// clang-format on
