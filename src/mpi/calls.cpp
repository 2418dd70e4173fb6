#include "mpi/calls.hpp"

#include <functional>
#include <tuple>

#include "base/immortal.hpp"

namespace sharp::mpi {

// Passing more arguments than a function takes does no harm in any of Linux's calling conventions.
[[gnu::noinline]] int call_uncached(Function function, const Arguments& arguments,
                                    Communicator* known) noexcept {
  const Successors& successors = successors_of(function);
  const auto pass_on = [&] {
    return std::apply([&](auto... words) { return successors.call_next(words...); }, arguments);
  };
  if (!is_right_library()) return pass_on();
  if (successors.has_tool()) return pass_to_tool(function, std::ref(pass_on));
  return offload_or(Call(function, arguments), known, std::ref(pass_on));
}

[[gnu::noinline]] int call_profiled(Function function, const Arguments& arguments) noexcept {
  const Successors& successors = successors_of(function);
  const auto pass_on = [&] {
    return std::apply([&](auto... words) { return successors.call_mpi(words...); }, arguments);
  };
  if (!ToolCall::claim(function) || !is_right_library()) return pass_on();
  return offload_or(Call(function, arguments), nullptr, std::ref(pass_on));
}

int pass_to_tool(Function function, const PassOn& pass_on) noexcept try {
  if (!is_right_library()) return pass_on();
  auto& interposer = immortal<Interposer>();
  const CallCounter::Clock::time_point began = interposer.start_timing();
  const ToolCall passing(function);
  const int code = pass_on();
  if (!passing.was_claimed()) interposer.count(function, Outcome::other_tool, began);
  return code;
} catch (...) {
  return report_current(library().world);
}

}  // namespace sharp::mpi
