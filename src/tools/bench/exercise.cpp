#include "tools/bench/exercise.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "base/collective.hpp"
#include "client/client.hpp"

namespace sharp::tools {
namespace {

constexpr std::size_t kMargin = 16;
constexpr std::uint32_t kGuard = 0x5a5a5a5a;
constexpr std::uint32_t kRankWeight = 0x9e3779b1;

}  // namespace

Exercise::Exercise(const Terms& terms, std::size_t rank) : terms_(terms), rank_(rank) {
  // In units of `count`.
  const auto [inputs, results] =
      terms.collective == FI_BARRIER
          ? Sections{0, 0}
          : sections_of(static_cast<Collective>(terms.collective), static_cast<Rank>(terms.size),
                        rank == terms.root);
  const bool is_apart = terms.placement == Placement::apart && terms.collective != FI_BROADCAST;
  const std::size_t words = is_apart ? (inputs + results) * terms.count + kMargin
                                     : std::max(inputs, results) * terms.count;
  memory_.assign(words + 2 * kMargin, kGuard);

  const bool is_at_start =
      terms.collective == FI_REDUCE_SCATTER && terms.placement == Placement::same_pointer;
  const std::size_t own =
      is_apart || is_at_start || inputs == 0 || results == 0 ? 0 : rank * terms.count;
  const Words all = Words(memory_).subspan(kMargin);
  input_ = all.subspan(inputs < results ? own : 0, inputs * terms.count);
  result_ = all.subspan(is_apart ? input_.size() + kMargin : (results < inputs ? own : 0),
                        results * terms.count);
}

std::uint32_t Exercise::input_at(std::size_t rank, std::size_t index) const {
  return static_cast<std::uint32_t>((rank + 1) * kRankWeight + index * 7 +
                                    std::size_t{round_} * 1000003);
}

std::uint32_t Exercise::result_at(std::size_t section, std::size_t index) const {
  const std::size_t in_own_section = rank_ * terms_.count + index;
  const auto sum_at = [&](std::size_t place) {
    const std::size_t size = terms_.size;
    return static_cast<std::uint32_t>(size * input_at(0, place) +
                                      size * (size - 1) / 2 * kRankWeight);
  };
  switch (terms_.collective) {
    case FI_BROADCAST: return input_at(terms_.root, index);
    case FI_SCATTER: return input_at(terms_.root, in_own_section);
    case FI_GATHER:
    case FI_ALLGATHER: return input_at(section, index);
    case FI_ALLTOALL: return input_at(section, in_own_section);
    case FI_REDUCE_SCATTER: return sum_at(in_own_section);
    default: return sum_at(index);
  }
}

void Exercise::fill(std::uint32_t round) {
  round_ = round;
  for (std::size_t i = 0; i < input_.size(); ++i) input_[i] = input_at(rank_, i);
}

ssize_t Exercise::post(fid_ep* ep, fi_addr_t group, fi_addr_t root, void* context,
                       std::uint64_t flags) {
  std::uint32_t* buf = input_.empty() ? nullptr : input_.data();
  std::uint32_t* result = result_.empty() ? nullptr : result_.data();
  if (terms_.placement == Placement::same_pointer && buf != nullptr && result != nullptr) {
    buf = result = std::min(buf, result);
  }
  return client::start_collective(
      ep, {group, terms_.collective, FI_UINT32, FI_SUM, root, buf, result, terms_.count, context},
      flags);
}

std::optional<std::string> Exercise::find_error() const {
  for (const std::uint32_t* word = memory_.data(); word < memory_.data() + memory_.size(); ++word) {
    if (word == result_.data() && !result_.empty()) {
      for (std::size_t section = 0; section < result_.size() / terms_.count; ++section) {
        for (std::size_t i = 0; i < terms_.count; ++i, ++word) {
          if (*word != result_at(section, i)) {
            return fmt::format("element {} of section {} of the result is wrong", i, section);
          }
        }
      }
    }
    const auto index = static_cast<std::size_t>(word - input_.data());
    if (*word != (index < input_.size() ? input_at(rank_, index) : kGuard)) {
      return index < input_.size() ? "the input has changed"
                                   : "a word beside the buffers has changed";
    }
  }
  return std::nullopt;
}

void Exercise::require_right_result() const {
  if (const std::optional<std::string> error = find_error()) {
    throw std::runtime_error(
        fmt::format("WRONG RESULT of {}: {}", kCollectiveNames[terms_.collective], *error));
  }
}

}  // namespace sharp::tools
