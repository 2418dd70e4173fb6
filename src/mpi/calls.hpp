#pragma once

#include <type_traits>

#include "mpi/offer.hpp"
#include "mpi/repeat.hpp"

// The nine collectives, with MPI's own arguments. Each is offered to the provider, and otherwise
// goes to MPI unchanged. Count is int, or MPI_Count for the calls of MPI 4 that end in _c.
namespace sharp::mpi {

// The arguments must have exactly the types that MPI declares.
template <Kind Which, class Count, class... Arguments>
[[gnu::always_inline]] inline int offer_or_hand_back(const Call& call, Arguments... arguments) {
  if (const std::optional<int> code = repeat(call)) return *code;
  // A copy, so that the short path need not put the call in memory.
  if (const std::optional<int> code = offer(Call(call))) return *code;
  static const auto original =
      reinterpret_cast<int (*)(Arguments...)>(find_original(Which, !std::is_same_v<Count, int>));
  return original != nullptr ? original(arguments...) : MPI_ERR_UNSUPPORTED_OPERATION;
}

inline int barrier(MPI_Comm comm) {
  return offer_or_hand_back<Kind::barrier, int>({Kind::barrier, comm}, comm);
}

template <class Count>
int bcast(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return offer_or_hand_back<Kind::bcast, Count>(
      {Kind::bcast, comm, {buffer, count, type}, {buffer, count, type}, root}, buffer, count, type,
      root, comm);
}

template <class Count>
int reduce(const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, int root,
           MPI_Comm comm) {
  return offer_or_hand_back<Kind::reduce, Count>(
      {Kind::reduce, comm, {send, count, type}, {receive, count, type}, root, op}, send, receive,
      count, type, op, root, comm);
}

// Allreduce and Reduce_scatter_block.
template <Kind Which, class Count>
int reduce_for_all(const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm) {
  return offer_or_hand_back<Which, Count>(
      {Which, comm, {send, count, type}, {receive, count, type}, 0, op}, send, receive, count, type,
      op, comm);
}

// Allgather and Alltoall.
template <Kind Which, class Count>
int exchange(const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count,
             MPI_Datatype type, MPI_Comm comm) {
  return offer_or_hand_back<Which, Count>(
      {Which, comm, {send, send_count, send_type}, {receive, count, type}}, send, send_count,
      send_type, receive, count, type, comm);
}

// Gather and Scatter.
template <Kind Which, class Count>
int exchange_with_root(const void* send, Count send_count, MPI_Datatype send_type, void* receive,
                       Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return offer_or_hand_back<Which, Count>(
      {Which, comm, {send, send_count, send_type}, {receive, count, type}, root}, send, send_count,
      send_type, receive, count, type, root, comm);
}

}  // namespace sharp::mpi
