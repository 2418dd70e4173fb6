#pragma once

#include <array>
#include <type_traits>

#include "mpi/forwarding.hpp"
#include "mpi/lifetimes.hpp"
#include "mpi/offload.hpp"

// The nine collectives, with MPI's own arguments. Each is offloaded if it can be, and otherwise
// goes to MPI unchanged. Count is int, or MPI_Count for the calls of MPI 4 that end in _c.
namespace sharp::mpi {

template <Collective Which, class Count, class... Words>
[[gnu::always_inline]] inline Call read_call(Words... arguments) {
  const std::array<Word, sizeof...(Words)> words{arguments...};
  const auto buffer = [&](std::size_t address, std::size_t count) -> Buffer {
    return {from_word<const void*>(words[address]), from_word<Count>(words[count]),
            from_word<MPI_Datatype>(words[count + 1])};
  };
  Call call{Which, from_word<MPI_Comm>(words.back())};
  if constexpr (Which == Collective::broadcast) {
    call.send = call.receive = buffer(0, 1);
  } else if constexpr (Which == Collective::reduce || Which == Collective::allreduce ||
                       Which == Collective::reduce_scatter) {
    call.send = buffer(0, 2);
    call.receive = buffer(1, 2);
    call.op = from_word<MPI_Op>(words[4]);
  } else if constexpr (Which != Collective::barrier) {
    call.send = buffer(0, 1);
    call.receive = buffer(3, 4);
  }
  if constexpr (Which == Collective::broadcast || Which == Collective::reduce ||
                Which == Collective::gather || Which == Collective::scatter) {
    call.root = from_word<int>(words[words.size() - 2]);
  }
  return call;
}

template <Collective Which, class Count>
const Successors& successors_of() {
  static const Successors found(std::string(kMpiNames[index(Which)]) +
                                (std::is_same_v<Count, int> ? "" : "_c"));
  return found;
}

template <Collective Which, class Count, class... Words>
[[gnu::noinline]] int call_uncached(Communicator* known, Words... words) {
  const Successors& successors = successors_of<Which, Count>();
  if (!is_right_library()) return successors.call_next(words...);
  if (successors.has_tool()) {
    const ToolCall passing(Which);
    const int code = successors.call_next(words...);
    if (!passing.was_claimed()) count_call_of_tool(Which);
    return code;
  }
  const std::optional<int> code = try_offload(read_call<Which, Count>(words...), known);
  return code ? *code : successors.call_next(words...);
}

// The MPI_ form.
template <Collective Which, class Count, class... Words>
[[gnu::always_inline]] inline int call_collective(Words... words) {
  Communicator* known = nullptr;
  const std::optional<int> code = try_cached(read_call<Which, Count>(words...), known);
  return code ? *code : call_uncached<Which, Count>(known, words...);
}

// The PMPI_ form.
template <Collective Which, class Count, class... Words>
int call_profiled(Words... words) {
  const std::optional<int> code = ToolCall::claim(Which) && is_right_library()
                                      ? try_offload(read_call<Which, Count>(words...), nullptr)
                                      : std::nullopt;
  return code ? *code : successors_of<Which, Count>().call_mpi(words...);
}

}  // namespace sharp::mpi
