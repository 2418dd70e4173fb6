#include "mpi/offer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <new>

#include "base/immortal.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/interposer.hpp"
#include "mpi/memory.hpp"

namespace sharp::mpi {
namespace {

enum class Parts : std::uint8_t { none, one, all };  // `all` is one for each rank.

// What the two buffers of a collective hold, at its root and elsewhere.
struct Form {
  Parts root_sends;
  Parts root_receives;
  Parts others_send;
  Parts others_receive;
  bool reduces = false;

  bool has_root() const { return root_sends != others_send || root_receives != others_receive; }
};

constexpr std::array<Form, kKinds> kForms = [] {
  using enum Parts;
  return std::array<Form, kKinds>{{
      {none, none, none, none},     // barrier
      {one, none, none, one},       // bcast
      {one, one, one, one, true},   // allreduce
      {one, one, one, none, true},  // reduce
      {all, one, all, one, true},   // reduce_scatter_block
      {one, all, one, all},         // allgather
      {one, all, one, none},        // gather
      {all, one, none, one},        // scatter
      {all, all, all, all},         // alltoall
  }};
}();

constexpr std::array<fi_collective_op, kKinds> kCollectiveOps{
    FI_BARRIER,   FI_BROADCAST, FI_ALLREDUCE, FI_REDUCE,  FI_REDUCE_SCATTER,
    FI_ALLGATHER, FI_GATHER,    FI_SCATTER,   FI_ALLTOALL};

// One rank's share of one call.
class Attempt {
 public:
  Attempt(const Call& call, Communicator& communicator, Interposer& interposer)
      : call_(call),
        form_(kForms[index(call.kind)]),
        communicator_(communicator),
        interposer_(interposer) {}

  Outcome make() {
    if (const Outcome reading = read_arguments(); reading != Outcome::taken) return reading;
    if (communicator_.state == Outcome::not_joined_yet) [[unlikely]] {
      interposer_.count_use(communicator_, part_size());
      if (communicator_.state != Outcome::taken) return communicator_.state;
    }
    if (fault_tolerance().is_revoked(call_.comm)) raise_fault(call_.comm, FaultTolerance::kRevoked);
    if (!form_.reduces) examine_layouts();
    if (const Outcome agreed = agree(); agreed != Outcome::taken) return agreed;
    run();
    return Outcome::taken;
  }

 private:
  // MPI requires it to be the same on all ranks, whatever their datatypes.
  std::size_t part_size() const {
    const bool scatters = call_.kind == Kind::scatter;
    return (output_ && (scatters || !input_) ? output_ : input_).section_size();
  }

  // MPI forbids it, but some libraries take a receive that is too long.
  bool sizes_differ() const {
    return input_ && output_ && input_.section_size() != output_.section_size();
  }

  // What MPI would refuse is left for it to refuse.
  Outcome read_arguments() {
    if (call_.kind == Kind::barrier) return Outcome::taken;
    if (call_.root < 0 || call_.root >= communicator_.size) return Outcome::invalid;
    if (form_.reduces) {
      if (const Outcome found = find_reduction(); found != Outcome::taken) return found;
    }
    const bool is_root = !form_.has_root() || call_.root == communicator_.rank;
    const Parts sends = is_root ? form_.root_sends : form_.others_send;
    const Parts receives = is_root ? form_.root_receives : form_.others_receive;
    const bool scatters = call_.kind == Kind::scatter;
    is_in_place_ = sends != Parts::none && receives != Parts::none &&
                   (scatters ? call_.receive : call_.send).address == MPI_IN_PLACE;

    bool is_valid = false;
    if (!is_in_place_) {
      is_valid = read(call_.send, sends, input_) && read(call_.receive, receives, output_);
    } else if (scatters) {
      is_valid = read(call_.send, sends, input_);
    } else {
      is_valid = read(call_.receive, std::max(sends, receives), output_);
    }
    if (!is_valid || (!form_.has_root() && sizes_differ())) return Outcome::invalid;
    return part_size() > 0 ? Outcome::taken : Outcome::empty;
  }

  Outcome find_reduction() {
    Recent& recent = communicator_.recent;
    if (call_.send.type == MPI_Datatype{}) return Outcome::invalid;
    if (call_.send.type != recent.reduced || call_.op != recent.op) [[unlikely]] {
      const Outcome found = interposer_.reductions().find(call_.send.type, call_.op, reduction_);
      if (found != Outcome::taken) return found;
      recent.reduced = call_.send.type;
      recent.op = call_.op;
      recent.reduction = reduction_;
    }
    reduction_ = recent.reduction;
    return Outcome::taken;
  }

  // Negative if it is no datatype.
  MPI_Count find_size(MPI_Datatype type) {
    Recent& recent = communicator_.recent;
    if (type == MPI_Datatype{}) return -1;
    if (type == recent.moved) return recent.moved_size;
    if (type == library().no_type) return -1;
    MPI_Count size = 0;
    check(library().Type_size_x(type, &size));
    if (interposer_.reductions().knows(type)) {
      recent.moved = type;
      recent.moved_size = size;
    } else {
      may_have_gaps_ = true;
    }
    return size;
  }

  bool read(const Buffer& buffer, Parts parts, Operand& into) {
    if (parts == Parts::none) return true;
    if (buffer.count < 0 || buffer.address == MPI_IN_PLACE) return false;
    const MPI_Count element_size =
        form_.reduces ? static_cast<MPI_Count>(reduction_.element_size) : find_size(buffer.type);
    MPI_Count size = 0;
    if (element_size < 0 || __builtin_mul_overflow(buffer.count, element_size, &size) ||
        __builtin_mul_overflow(size, communicator_.size, &size)) {
      return false;
    }
    if (buffer.address == MPI_BOTTOM && size > 0 && start_of(buffer) == nullptr) return false;
    into =
        Operand(buffer, parts == Parts::all ? ranks() : 1, static_cast<std::size_t>(element_size));
    return true;
  }

  std::size_t ranks() const { return static_cast<std::size_t>(communicator_.size); }

  void examine_layouts() {
    // Not handed back: only the root sees it, and the others are on their way to the provider.
    if (sizes_differ()) {
      throw Failure(MPI_ERR_TRUNCATE,
                    fmt::format("MPI_{}: rank {} sends {} bytes for each rank, and receives {}",
                                kKindNames[index(call_.kind)], communicator_.rank,
                                input_.section_size(), output_.section_size()));
    }
    if (!may_have_gaps_) return;
    input_.examine();
    output_.examine();
  }

  // Some obstacles show on one rank only. Where all know that there may be one, they ask.
  Outcome agree() {
    const bool has_all = std::max(form_.root_sends, form_.root_receives) == Parts::all;
    const bool is_huge = !form_.reduces && part_size() * (has_all ? ranks() : 1) > INT_MAX;
    const bool asks = is_huge || (communicator_.may_have_device_memory && part_size() > 0);
    if (!asks) [[likely]] {
      return Outcome::taken;
    }

    has_asked_ = true;
    Outcome outcome = Outcome::taken;
    for (const Operand* operand : {&input_, &output_}) {
      if (!*operand) continue;
      if (!operand->is_packed() && operand->size() > INT_MAX) outcome = Outcome::too_long_to_pack;
      if (communicator_.may_have_device_memory && !is_host_memory(operand->lowest_address())) {
        outcome = Outcome::device_memory;
      }
    }
    sharp_call vote = translate(Kind::allreduce, &outcome, &outcome, 1, {FI_UINT8, FI_MAX});
    post(Kind::allreduce, vote);
    return outcome;
  }

  void run() {
    MPI_Comm comm = communicator_.handle;
    if (!output_.is_packed()) {
      output_.stage();
      if (is_in_place_) output_.pack(comm);
    }
    // MPI forbids buffers that overlap, but its libraries put up with some.
    if (!input_.is_packed() || input_.overlaps(output_)) {
      input_.stage();
      input_.pack(comm);
    }
    std::byte* input = (is_in_place_ && !input_ ? output_ : input_).data();
    std::byte* output = (is_in_place_ && !output_ ? input_ : output_).data();
    if (call_.kind == Kind::bcast) input = output = input_ ? input : output;
    sharp_call translation =
        translate(call_.kind, input, output, part_size() / reduction_.element_size, reduction_);
    post(call_.kind, translation);
    if (!output_.is_packed()) output_.unpack(comm);

    if (may_have_gaps_ || has_asked_ || !interposer_.may_cache_calls()) return;
    std::unique_ptr<Habits>& habits = communicator_.group.habits;
    if (!habits) habits.reset(new (std::nothrow) Habits());
    if (habits) habits->learn({call_, is_in_place_, input_.size(), output_.size(), translation});
    interposer_.start_serving();
  }

  sharp_call translate(Kind kind, const void* input, void* output, std::size_t count,
                       const Reduction& reduction) const {
    const Group& group = communicator_.group;
    return {fi_mc_addr(group.handle.get()),
            kCollectiveOps[index(kind)],
            reduction.datatype,
            reduction.op,
            group.members[static_cast<std::size_t>(call_.root)],
            input,
            output,
            count,
            nullptr};
  }

  void post(Kind kind, sharp_call& call) {
    interposer_.endpoint().run(kind, call, communicator_.progress());
  }

  const Call& call_;
  const Form& form_;
  Communicator& communicator_;
  Interposer& interposer_;
  Reduction reduction_;
  bool may_have_gaps_ = false;
  bool has_asked_ = false;    // Whether agree() has had to ask the other ranks.
  bool is_in_place_ = false;  // Then only one of the two operands is used.
  Operand input_;
  Operand output_;
};

[[gnu::noinline]] Outcome attempt(const Call& call, Communicator& communicator,
                                  Interposer& interposer) {
  return Attempt(call, communicator, interposer).make();
}

// Such a call counts as one towards a join, which spares reading its arguments. Other collectives
// may have another count on each rank.
bool is_short_on_all_ranks(const Call& call) {
  constexpr MPI_Count kFewElements = 128;
  return call.kind == Kind::barrier ||
         (kForms[index(call.kind)].reduces && call.send.count < kFewElements);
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
    outcome = attempt(call, communicator, interposer);
  }
  if (communicator.strict_error) throw Failure(*communicator.strict_error);
  return outcome;
}

}  // namespace

[[gnu::noinline]] std::optional<int> offer(const Call& call, Communicator* known) noexcept {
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

void count_call_of_tool(Kind kind) noexcept {
  try {
    immortal<Interposer>().count(kind, Outcome::other_tool);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the call itself has been made.
  }
}

}  // namespace sharp::mpi
