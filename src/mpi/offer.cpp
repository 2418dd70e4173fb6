#include "mpi/offer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <new>

#include "base/immortal.hpp"
#include "mpi/device_memory.hpp"
#include "mpi/interposer.hpp"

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
    if (communicator_.standing == Outcome::not_joined_yet) [[unlikely]] {
      interposer_.note_use(communicator_, part_size());
      if (communicator_.standing != Outcome::taken) return communicator_.standing;
    }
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

  // What MPI would refuse is left for it to refuse.
  Outcome read_arguments() {
    if (call_.kind == Kind::barrier) return Outcome::taken;
    if (call_.root < 0 || call_.root >= communicator_.size) return Outcome::invalid;
    if (form_.reduces) {
      const Outcome found = interposer_.reductions().find(call_.send.type, call_.op, reduction_);
      if (found != Outcome::taken) return found;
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
    if (!is_valid) return Outcome::invalid;
    return part_size() > 0 ? Outcome::taken : Outcome::empty;
  }

  bool read(const Buffer& buffer, Parts parts, Operand& into) const {
    if (parts == Parts::none) return true;
    if (buffer.count < 0 || buffer.address == MPI_IN_PLACE) return false;
    auto element_size = static_cast<MPI_Count>(reduction_.element_size);
    if (!form_.reduces) {
      if (buffer.type == MPI_Datatype{} || buffer.type == library().no_type) return false;
      check(library().Type_size_x(buffer.type, &element_size));
    }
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
    // Not handed back: only the root may see it, and the others are on their way to the provider.
    if (input_ && output_ && input_.section_size() != output_.section_size()) {
      throw Failure(MPI_ERR_TRUNCATE,
                    fmt::format("MPI_{}: rank {} sends {} bytes for each rank, and receives {}",
                                kKindNames[index(call_.kind)], communicator_.rank,
                                input_.section_size(), output_.section_size()));
    }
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

    Outcome outcome = Outcome::taken;
    for (const Operand* operand : {&input_, &output_}) {
      if (!*operand) continue;
      if (!operand->is_packed() && operand->size() > INT_MAX) outcome = Outcome::too_long_to_pack;
      if (communicator_.may_have_device_memory && !is_host_memory(operand->lowest_address())) {
        outcome = Outcome::device_memory;
      }
    }
    post({Kind::allreduce, &outcome, &outcome, 1, {FI_UINT8, FI_MAX}});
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
    post({call_.kind, (is_in_place_ && !input_ ? output_ : input_).data(),
          (is_in_place_ && !output_ ? input_ : output_).data(),
          part_size() / reduction_.element_size, reduction_, call_.root});
    if (!output_.is_packed()) output_.unpack(comm);
  }

  void post(const Request& request) {
    interposer_.endpoint().run(communicator_.group, request, communicator_.progress());
  }

  const Call& call_;
  const Form& form_;
  Communicator& communicator_;
  Interposer& interposer_;
  Reduction reduction_;
  bool is_in_place_ = false;  // Then only one of the two operands is used.
  Operand input_;
  Operand output_;
};

Outcome decide_and_run(const Call& call, Interposer& interposer) {
  if (call.comm == MPI_Comm{} || call.comm == library().no_comm) return Outcome::invalid;
  Communicator& communicator = interposer.find(call.comm);
  Outcome outcome = communicator.standing;
  if (outcome == Outcome::taken || outcome == Outcome::not_joined_yet) {
    outcome = interposer.settings().collectives[index(call.kind)]
                  ? Attempt(call, communicator, interposer).make()
                  : Outcome::not_selected;
  }
  if (communicator.refusal) throw Failure(*communicator.refusal);
  return outcome;
}

// Turns the exception that is being handled into a return code.
[[gnu::cold]] int report_current(MPI_Comm comm) noexcept {
  try {
    try {
      throw;
    } catch (const Reported& reported) {
      return reported.code;
    } catch (const Failure& failure) {
      return library().report(comm, failure);
    }
  } catch (const std::exception& error) {
    const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    const int code = is_memory ? MPI_ERR_NO_MEM : MPI_ERR_INTERN;
    say(error.what());
    library().Comm_call_errhandler(comm, code);
    return code;
  }
}

}  // namespace

std::optional<int> offer(const Call& call) noexcept {
  try {
    if (!is_right_library()) return MPI_ERR_OTHER;
    auto& interposer = immortal<Interposer>();
    if (interposer.has_finished()) return std::nullopt;
    const Outcome outcome = decide_and_run(call, interposer);
    interposer.count(call.kind, outcome);
    return outcome == Outcome::taken ? std::optional(MPI_SUCCESS) : std::nullopt;
  } catch (...) {
    return report_current(call.comm);
  }
}

void* find_original(Kind kind, bool has_large_counts) noexcept {
  std::array<char, 32> name{};
  fmt::format_to_n(name.data(), name.size() - 1, "PMPI_{}{}", kKindNames[index(kind)],
                   has_large_counts ? "_c" : "");
  return find_symbol(name.data());
}

int initialize(int* argc, char*** argv, int required, int* provided) noexcept {
  try {
    if (!is_right_library()) return MPI_ERR_OTHER;
    const Library& mpi = library();
    check(provided != nullptr ? mpi.Init_thread(argc, argv, required, provided)
                              : mpi.Init(argc, argv));
    immortal<Interposer>().start_world();
    return MPI_SUCCESS;
  } catch (...) {
    return report_current(library().world);
  }
}

}  // namespace sharp::mpi
