#include "aggregation/reducer.hpp"

#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <span>

#include "base/platform.hpp"
#include "base/status.hpp"
#include "reduce/float_environment.hpp"
#include "reduce/pair_kernels.hpp"

namespace sharp::aggregation {
namespace {

// More than this would be more streams than a core prefetches.
constexpr std::size_t kMostOperandsInCall = 8;

// An odd number of cache lines, so that the operands of a kernel fall in different cache sets.
std::size_t buffer_stride(std::uint32_t fragment_size) {
  return (((fragment_size + kCacheLine - 1) / kCacheLine) | 1) * kCacheLine;
}

Mapping map_buffers(Rank hosts, const Grant& grant) {
  if (hosts == 0 || hosts > kMostHosts || grant.window == 0 || grant.window > kMostWindow ||
      grant.fragment_size == 0 || grant.fragment_size > kMostFragment) {
    throw Error(Status::invalid, "cannot reduce {} fragments of {} bytes at a time for {} hosts",
                grant.window, grant.fragment_size, hosts);
  }
  const std::size_t size =
      std::size_t{kFlows} * grant.window * (hosts + 1) * buffer_stride(grant.fragment_size);
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw system_error("cannot map a session's buffers", errno);
  return {static_cast<std::byte*>(start), Unmap{size}};
}

// With the size of its elements.
PairKernel find_built_in_kernel(DataType type, ReduceOp op) {
  if (is_user(op)) {
    throw Error(Status::unsupported, "asked for op {}, which is not a built-in one",
                static_cast<int>(op));
  }
  if (static_cast<std::size_t>(type) >= kDataTypes) {
    throw Error(Status::unsupported, "sent datatype {}, which is unknown", static_cast<int>(type));
  }
  const PairKernel found = static_cast<std::size_t>(op) < kReduceOps
                               ? PairKernel{kernels().find(type, op), info(type).size}
                               : find_pair_kernel(type, op);
  if (found.kernel == nullptr) {
    throw Error(Status::unsupported, "asked for {}, which has no meaning for {}", name(op),
                info(type).name);
  }
  return found;
}

// A kernel rounds these once for each call, and any other type once for each operand.
bool is_combined_in_fp32(DataType type) {
  return info(type).floating && info(type).size < sizeof(float);
}

std::byte* take_last(std::vector<std::byte*>& buffers) {
  std::byte* last = buffers.back();
  buffers.pop_back();
  return last;
}

}  // namespace

std::size_t Reducer::memory_for(Rank hosts, const Grant& grant) {
  const std::size_t buffers = (std::size_t{hosts} + 1) * buffer_stride(grant.fragment_size);
  return std::size_t{kFlows} * grant.window * (buffers + sizeof(Slot) + hosts * sizeof(Stage));
}

Reducer::Reducer(Rank hosts, const Grant& grant)
    : hosts_(hosts),
      fragment_size_(grant.fragment_size),
      window_(grant.window),
      memory_(map_buffers(hosts, grant)),
      slots_(std::size_t{kFlows} * window_),
      stages_(slots_.size() * hosts) {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    slots_[slot].number = static_cast<std::uint32_t>(slot % window_);
    std::byte* row = memory_.get() + slot * (hosts + 1) * buffer_stride(fragment_size_);
    free_operands_.push_back(row);
    free_results_.push_back(row + hosts * buffer_stride(fragment_size_));
  }
}

MutableBytes Reducer::place(Rank host, const Frame& fragment) {
  const std::size_t index = slot_of(host, fragment);
  Slot& slot = slots_[index];
  if (fragment.number != slot.number) {
    throw Error(Status::invalid, "sent fragment {} of flow {}, whose slot is for fragment {}",
                fragment.number, fragment.flow, slot.number);
  }
  if (stage(index, host) != Stage::may_send) {
    throw Error(Status::invalid, "sent fragment {} of flow {} {}", fragment.number, fragment.flow,
                stage(index, host) == Stage::owed_result ? "before it had the credit" : "twice");
  }
  if (slot.placed == 0) {
    open(slot, fragment);
  } else if (fragment != slot.frame) {
    throw Error(Status::mismatch, "disagrees with another host about the arguments of call {}",
                slot.frame.sequence);
  }
  stage(index, host) = Stage::sending;
  ++slot.placed;
  return {operand(slot, host), fragment.size};
}

std::optional<Reducer::Result> Reducer::arrived(Rank host, const Frame& fragment) {
  const std::size_t index = slot_of(host, fragment);
  Slot& slot = slots_[index];
  if (stage(index, host) != Stage::sending || fragment != slot.frame) {
    throw Error(Status::invalid, "completed fragment {} of flow {}, which it had not begun",
                fragment.number, fragment.flow);
  }
  stage(index, host) = Stage::arrived;
  if (++slot.arrived < hosts_) return std::nullopt;

  // Each host was sent the previous result before it could place this operand, so one is free.
  slot.result = take_last(free_results_);
  fold_operands(slot);
  free_operands_.push_back(slot.operands);
  for (Rank each = 0; each < hosts_; ++each) stage(index, each) = Stage::owed_result;
  slot.unsent = hosts_;
  slot.placed = slot.arrived = 0;
  if (__builtin_add_overflow(fragment.number, window_, &slot.number)) {
    slot.number = fragment.number % window_;
  }

  Result result{fragment, {slot.result, fragment.size}};
  result.frame.kind = Kind::result;
  return result;
}

void Reducer::note_sent(Rank host, const Frame& result) {
  const std::size_t index = slot_of(host, result);
  Stage& now = stage(index, host);
  if (now != Stage::owed_result) {
    throw Error(Status::invalid, "took result {} of flow {}, which it was not owed", result.number,
                result.flow);
  }
  now = Stage::may_send;
  if (--slots_[index].unsent == 0) free_results_.push_back(slots_[index].result);
}

Rank Reducer::awaited_host() const {
  if (const auto slot = oldest_open_slot()) {
    for (Rank host = 0; host < hosts_; ++host) {
      if (lacks(*slot, host)) return host;
    }
  }
  return kNoHost;
}

std::optional<Reducer::Wait> Reducer::wait() const {
  const auto slot = oldest_open_slot();
  if (!slot) return std::nullopt;
  Wait wait{slots_[*slot].frame.sequence, {}};
  for (Rank host = 0; host < hosts_; ++host) {
    if (lacks(*slot, host)) wait.hosts.push_back(host);
  }
  return wait;
}

std::size_t Reducer::slot_of(Rank host, const Frame& frame) const {
  if (host >= hosts_) throw Error(Status::invalid, "is not one of the {} hosts", hosts_);
  if (frame.flow >= kFlows) {
    throw Error(Status::invalid, "used flow {}, but there are {}", frame.flow, kFlows);
  }
  return std::size_t{frame.flow} * window_ + frame.number % window_;
}

std::byte* Reducer::operand(const Slot& slot, Rank host) const {
  return slot.operands + host * buffer_stride(fragment_size_);
}

std::optional<std::size_t> Reducer::oldest_open_slot() const {
  std::optional<std::size_t> oldest;
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].placed == 0) continue;
    if (!oldest || slots_[slot].ordinal < slots_[*oldest].ordinal) oldest = slot;
  }
  return oldest;
}

bool Reducer::lacks(std::size_t slot, Rank host) const {
  return stages_[slot * hosts_ + host] != Stage::arrived;
}

void Reducer::open(Slot& slot, const Frame& fragment) {
  if (fragment.kind != Kind::fragment || fragment.unused != 0) {
    throw Error(Status::invalid, "sent a malformed fragment");
  }
  if (fragment.order > FoldOrder::tree || fragment.first >= hosts_) {
    throw Error(Status::invalid, "asked to fold in order {} from host {}, of {} hosts",
                static_cast<int>(fragment.order), fragment.first, hosts_);
  }
  const auto [kernel, element_size] = find_built_in_kernel(fragment.type, fragment.op);
  if (fragment.size == 0 || fragment.size > fragment_size_ || fragment.size % element_size != 0) {
    throw Error(Status::invalid,
                "sent a fragment of {} bytes, where elements have {} and the grant allows {}",
                fragment.size, element_size, fragment_size_);
  }
  slot.frame = fragment;
  slot.kernel = kernel;
  slot.count = fragment.size / element_size;
  slot.ordinal = opened_++;
  slot.operands = take_last(free_operands_);
}

// Consecutive steps with the same left operand share a call of the kernel, and so a pass over
// memory. The last call writes to the result's buffer.
void Reducer::fold_operands(const Slot& slot) const {
  const Frame& frame = slot.frame;
  if (hosts_ == 1) return copy_bytes(slot.result, {operand(slot, 0), frame.size});

  const DefaultFloatEnvironment environment(info(frame.type).floating);
  const std::size_t most = is_combined_in_fp32(frame.type) ? 2 : kMostOperandsInCall;
  std::array<const std::byte*, kMostOperandsInCall> operands{};
  std::size_t gathered = 0;
  std::byte* sum = nullptr;
  const auto combine_into = [&](std::byte* out) {
    slot.kernel(out, std::span(operands).first(gathered), slot.count, nullptr);
    gathered = 0;
  };
  fold(frame.order, hosts_, frame.first, [&](Rank left, Rank right) {
    if (gathered == most || (gathered > 0 && sum != operand(slot, left))) combine_into(sum);
    if (gathered == 0) {
      sum = operand(slot, left);
      operands[gathered++] = sum;
    }
    operands[gathered++] = operand(slot, right);
  });
  combine_into(slot.result);
}

}  // namespace sharp::aggregation
