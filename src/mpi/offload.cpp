#include "mpi/offload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <new>

#include "base/immortal.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/memory.hpp"

namespace sharp::mpi {
namespace {

// One rank's share of one call.
class Offload {
 public:
  Offload(const Call& call, Communicator& communicator, Interposer& interposer)
      : call_(call),
        communicator_(communicator),
        interposer_(interposer),
        last_(communicator.group.cached ? &(*communicator.group.cached)[index(call.kind)]
                                        : nullptr) {}

  Outcome try_to_run() {
    if (const Outcome reading = read_arguments(); reading != Outcome::taken) return reading;
    if (communicator_.state == Outcome::not_joined_yet) [[unlikely]] {
      interposer_.ensure_group(communicator_, part_size(), true);
      if (communicator_.state != Outcome::taken) return communicator_.state;
    }
    if (fault_tolerance().is_revoked(call_.comm)) raise_fault(call_.comm, FaultTolerance::kRevoked);
    if (!reduces(call_.kind)) examine_layouts();
    if (const Outcome agreed = agree(); agreed != Outcome::taken) return agreed;
    run();
    return Outcome::taken;
  }

 private:
  // MPI requires it to be the same on all ranks, whatever their datatypes.
  std::size_t part_size() const {
    const bool scatters = call_.kind == Collective::scatter;
    return (output_ && (scatters || !input_) ? output_ : input_).section_size();
  }

  // MPI forbids it, but some libraries take a receive that is too long.
  bool sizes_differ() const {
    return input_ && output_ && input_.section_size() != output_.section_size();
  }

  // A call that is not valid goes back to MPI, which reports it in its own way.
  Outcome read_arguments() {
    if (call_.kind == Collective::barrier) return Outcome::taken;
    if (call_.root < 0 || call_.root >= communicator_.size) return Outcome::invalid;
    if (reduces(call_.kind)) {
      if (const Outcome found = find_reduction(); found != Outcome::taken) return found;
    }
    const bool is_root = call_.root == communicator_.rank;
    sections_ = sections_of(call_.kind, ranks(), is_root);
    // The root of a broadcast must not unpack into its buffer.
    if (call_.kind == Collective::broadcast && is_root) sections_.output = 0;
    const auto [sends, receives] = sections_;
    const bool scatters = call_.kind == Collective::scatter;
    is_in_place_ = sends > 0 && receives > 0 &&
                   (scatters ? call_.receive : call_.send).address == MPI_IN_PLACE;

    bool is_valid = false;
    if (!is_in_place_) {
      is_valid = read(call_.send, sends, input_) && read(call_.receive, receives, output_);
    } else if (scatters) {
      is_valid = read(call_.send, sends, input_);
    } else {
      is_valid = read(call_.receive, std::max(sends, receives), output_);
    }
    if (!is_valid || (!has_root(call_.kind) && sizes_differ())) return Outcome::invalid;
    return part_size() > 0 ? Outcome::taken : Outcome::empty;
  }

  Outcome find_reduction() {
    if (call_.send.type == MPI_Datatype{}) return Outcome::invalid;
    if (last_ == nullptr || call_.send.type != last_->call.send.type ||
        call_.op != last_->call.op) {
      return interposer_.reductions().find(call_.send.type, call_.op, reduction_);
    }
    reduction_ = last_->reduction;
    return Outcome::taken;
  }

  // Negative if it is no datatype.
  MPI_Count find_size(MPI_Datatype type) {
    if (type == MPI_Datatype{} || type == library().no_type) return -1;
    if (type == last_type_) return last_type_size_;
    MPI_Count size = 0;
    check(library().Type_size_x(type, &size));
    if (!interposer_.reductions().knows(type)) {
      may_have_gaps_ = true;
      return size;
    }
    last_type_ = type;
    return last_type_size_ = size;
  }

  bool read(const Buffer& buffer, Rank sections, Operand& into) {
    if (sections == 0) return true;
    if (buffer.count < 0 || buffer.address == MPI_IN_PLACE) return false;
    const MPI_Count element_size = reduces(call_.kind)
                                       ? static_cast<MPI_Count>(reduction_.element_size)
                                       : find_size(buffer.type);
    MPI_Count size = 0;
    if (element_size < 0 || __builtin_mul_overflow(buffer.count, element_size, &size) ||
        __builtin_mul_overflow(size, communicator_.size, &size)) {
      return false;
    }
    if (buffer.address == MPI_BOTTOM && size > 0 && start_of(buffer) == nullptr) return false;
    into = Operand(buffer, sections, static_cast<std::size_t>(element_size));
    return true;
  }

  Rank ranks() const { return static_cast<Rank>(communicator_.size); }

  void examine_layouts() {
    // Not handed back: only the root sees it, and the others are on their way to the provider.
    if (sizes_differ()) {
      throw Failure(MPI_ERR_TRUNCATE,
                    fmt::format("MPI_{}: rank {} sends {} bytes for each rank, and receives {}",
                                kMpiNames[index(call_.kind)], communicator_.rank,
                                input_.section_size(), output_.section_size()));
    }
    if (!may_have_gaps_) return;
    input_.examine();
    output_.examine();
  }

  // Only its own rank sees that a buffer is on a device, or too long to pack. If all ranks know
  // that this is possible, they vote.
  Outcome agree() {
    const Sections largest = sections_of(call_.kind, ranks(), true);
    const bool is_huge =
        !reduces(call_.kind) && part_size() * std::max(largest.input, largest.output) > INT_MAX;
    const bool asks = is_huge || (communicator_.may_have_device_memory && part_size() > 0);
    if (!asks) [[likely]] {
      return Outcome::taken;
    }

    has_voted_ = true;
    Outcome outcome = Outcome::taken;
    for (const Operand* operand : {&input_, &output_}) {
      if (!*operand) continue;
      if (!operand->is_packed() && operand->size() > INT_MAX) outcome = Outcome::too_long_to_pack;
      if (communicator_.may_have_device_memory && !is_host_memory(operand->lowest_address())) {
        outcome = Outcome::device_memory;
      }
    }
    post(*prepare(Collective::allreduce, 1, {FI_UINT8, FI_MAX}, true), &outcome, &outcome);
    return outcome;
  }

  void run() {
    MPI_Comm comm = communicator_.handle;
    if (!output_.is_packed()) {
      output_.stage();
      if (is_in_place_) output_.pack(comm);
    }
    if (!input_.is_packed()) stage_input();
    const bool has_one_buffer = is_in_place_ || call_.kind == Collective::broadcast;
    Prepared prepared =
        prepare(call_.kind, part_size() / reduction_.element_size, reduction_, has_one_buffer);
    if (has_one_buffer) {
      std::byte* buffer = (input_ ? input_ : output_).data();
      post(*prepared, buffer, buffer);
    } else if (!post(*prepared, input_.data(), output_.data())) {
      stage_input();  // MPI forbids buffers that overlap, but its libraries put up with some.
      post(*prepared, input_.data(), output_.data());
    }
    if (!output_.is_packed()) output_.unpack(comm);

    if (may_have_gaps_ || has_voted_ || !interposer_.may_cache_calls()) return;
    auto& cached = communicator_.group.cached;
    if (!cached) cached.reset(new (std::nothrow) std::array<CachedCall, kCollectives>());
    if (!cached) return;
    (*cached)[index(call_.kind)] = {call_,      is_in_place_, sections_,      std::move(prepared),
                                    reduction_, last_type_,   last_type_size_};
    interposer_.start_serving();
  }

  void stage_input() {
    input_.stage();
    input_.pack(communicator_.handle);
  }

  Prepared prepare(Collective kind, std::size_t count, const Reduction& reduction,
                   bool is_in_place) const {
    const Group& group = communicator_.group;
    const auto& ranks = communicator_.lineage.members->ranks;
    const auto root = static_cast<std::size_t>(call_.root);
    const sharp_call call{
        group.address(),
        static_cast<fi_collective_op>(kind),
        reduction.datatype,
        reduction.op,
        ranks.empty() ? root : ranks[root],  // STOPGAP: addresses are joined ranks.
        nullptr,
        nullptr,
        count,
        nullptr};
    return interposer_.endpoint().prepare(kind, call, is_in_place);
  }

  bool post(const sharp_prepared& prepared, const void* input, void* output) {
    return interposer_.endpoint().run(call_.kind, prepared, input, output, communicator_);
  }

  const Call& call_;
  Communicator& communicator_;
  Interposer& interposer_;
  const CachedCall* last_;  // Null if there is none.
  Sections sections_{};
  Reduction reduction_;
  // The latest predefined datatype whose size has been asked for.
  MPI_Datatype last_type_ = last_ != nullptr ? last_->last_type : MPI_Datatype{};
  MPI_Count last_type_size_ = last_ != nullptr ? last_->last_type_size : 0;
  bool may_have_gaps_ = false;
  bool has_voted_ = false;    // In agree().
  bool is_in_place_ = false;  // Then only one of the two operands is used.
  Operand input_;
  Operand output_;
};

[[gnu::noinline]] Outcome read_and_run(const Call& call, Communicator& communicator,
                                       Interposer& interposer) {
  return Offload(call, communicator, interposer).try_to_run();
}

// Such a call adds 1 to the communicator's use, so its datatype need not be read. Other collectives
// may have another count on each rank.
bool is_short_on_all_ranks(const Call& call) {
  constexpr MPI_Count kFewElements = 128;
  return call.kind == Collective::barrier || (reduces(call.kind) && call.send.count < kFewElements);
}

Outcome decide_and_run(const Call& call, Communicator* known, Interposer& interposer) {
  if (interposer.communicators().is_null(call.comm)) return Outcome::invalid;
  Communicator& communicator =
      known != nullptr ? *known : interposer.communicators().find(call.comm);
  interposer.set_up_if_new(communicator);
  Outcome outcome = communicator.state;
  if (outcome == Outcome::taken || outcome == Outcome::not_joined_yet) {
    if (!interposer.settings().collectives[index(call.kind)]) return Outcome::not_selected;
    if (outcome == Outcome::not_joined_yet && is_short_on_all_ranks(call) &&
        communicator.use < interposer.settings().join_after) {
      ++communicator.use;
      return outcome;
    }
    outcome = read_and_run(call, communicator, interposer);
  }
  if (communicator.strict_error) throw Failure(*communicator.strict_error);
  return outcome;
}

}  // namespace

[[gnu::noinline]] std::optional<int> try_offload(const Call& call, Communicator* known) noexcept {
  try {
    auto& interposer = immortal<Interposer>();
    if (interposer.has_finished()) return std::nullopt;
    const Outcome outcome = decide_and_run(call, known, interposer);
    interposer.count(call.kind, outcome);
    return outcome == Outcome::taken ? std::optional(MPI_SUCCESS) : std::nullopt;
  } catch (...) {
    return report_current(call.comm);
  }
}

void count_call_of_tool(Collective kind) noexcept {
  try {
    immortal<Interposer>().count(kind, Outcome::other_tool);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the call itself has been made.
  }
}

}  // namespace sharp::mpi
