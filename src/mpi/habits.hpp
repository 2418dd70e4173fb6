#pragma once

#include <sharp/ext.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "mpi/call.hpp"

namespace sharp::mpi {

// A communicator's latest call of each kind that went to the provider as it was: predefined
// datatypes, in host memory. Programs repeat their calls, and reading the arguments afresh takes
// longer than a short collective.
class Habits {
 public:
  struct Habit {
    Call call{};  // Its null communicator matches no call, until one has been learnt.
    bool is_in_place = false;
    std::size_t input_size = 0;  // 0 for a buffer that this rank does not use.
    std::size_t output_size = 0;
    sharp_call translation{};
  };

  void learn(const Habit& habit) { habits_[index(habit.call.kind)] = habit; }

  // The call in the provider's terms. Null unless it differs from the last in its addresses at
  // most.
  [[gnu::always_inline]] sharp_call* translate(const Call& call) {
    Habit& habit = habits_[index(call.kind)];
    const Call& last = habit.call;
    if (call.comm != last.comm) return nullptr;
    if (call.kind == Kind::barrier) return &habit.translation;
    if (call.send.count != last.send.count || call.send.type != last.send.type ||
        call.receive.count != last.receive.count || call.receive.type != last.receive.type ||
        call.root != last.root || call.op != last.op) {
      return nullptr;
    }

    const void* input = call.send.address;
    const void* output = call.receive.address;
    if (habit.is_in_place) {
      const bool scatters = call.kind == Kind::scatter;
      if ((scatters ? output : input) != MPI_IN_PLACE) return nullptr;
      input = output = scatters ? input : output;
    } else if (overlap(input, habit.input_size, output, habit.output_size)) {
      return nullptr;
    }
    if ((habit.input_size > 0 && !is_address(input)) ||
        (habit.output_size > 0 && !is_address(output))) {
      return nullptr;
    }
    habit.translation.buf = input;
    habit.translation.result = const_cast<void*>(output);  // NOLINT(*-const-cast): as it was given.
    return &habit.translation;
  }

 private:
  static bool is_address(const void* address) {
    return address != MPI_BOTTOM && address != MPI_IN_PLACE;
  }

  static bool overlap(const void* a, std::size_t a_size, const void* b, std::size_t b_size) {
    const std::uintptr_t distance =
        reinterpret_cast<std::uintptr_t>(b) - reinterpret_cast<std::uintptr_t>(a);
    return a_size > 0 && b_size > 0 && (distance < a_size || -distance < b_size);
  }

  std::array<Habit, kKinds> habits_{};
};

}  // namespace sharp::mpi
