#pragma once

#include <sharp/ext.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/host_memory.hpp"
#include "mpi/local_channel.hpp"
#include "mpi/operand.hpp"
#include "mpi/reductions.hpp"
#include "mpi/user_op.hpp"

namespace sharp::mpi {

// The provider's calls, and the endpoint that they are for.
struct Provider {
  void operator()(sharp_prepared* prepared) const { ops->release(ep, prepared); }

  const sharp_ops_ep* ops = nullptr;
  fid_ep* ep = nullptr;
};

// One rank's share of a call, as the provider is to run it: read(), prepare(), and then start() and
// finish() any number of times. It may then be read again, and keeps its memory. Its functions
// throw Failure or Reported.
class PreparedCall : NonMovable {
 public:
  // Returns `taken`, or why the call goes to MPI. That includes invalid arguments, which MPI
  // reports in its own way.
  Outcome read(const Call& call, int rank, int size, const Reductions& reductions);
  // The bytes for each rank, if MPI requires that to be the same on all ranks. Otherwise 0.
  std::size_t common_size() const { return common_size_; }
  // Whether packing would copy more than 2 GiB: on some rank perhaps, and on this one.
  bool may_be_too_long_to_pack() const;
  bool is_too_long_to_pack() const;
  // The most bytes that any rank has in one buffer, if all ranks know that.
  std::optional<std::size_t> longest_buffer() const;
  // This asks the kernel, and so holds for any vendor's devices.
  bool is_in_host_memory() const;
  // These are of CUDA's devices, and of this rank's buffers.
  bool has_device_buffer() const { return input_.is_on_device() || output_.is_on_device(); }
  bool has_long_device_buffer() const;
  // Keeps a repeated call from matches_directly(). It comes before prepare().
  void mark_for_vote() { is_marked_for_vote_ = true; }
  bool is_marked_for_vote() const { return is_marked_for_vote_; }

  // Returns `taken`, or why no rank can prepare it. Staging can fail on one rank alone, so it is
  // left to start(), which can tell the others.
  Outcome prepare(Provider provider, fi_addr_t group);
  // Between these it belongs to a request, and keeps what the program may free meanwhile. Any
  // thread may call the second.
  void retain_handles();
  void release_handles() noexcept;
  bool is_retained() const { return is_retained_.load(std::memory_order_acquire); }

  // Both return what sharp_ops_ep.post does. The second neither packs nor minds overlap.
  int start(void* context);
  int start_directly(void* context) const;
  void finish();
  // If start() could not stage a buffer, the call ends as canceled. This throws the reason.
  void check_start() const {
    if (start_failure_) throw Failure(*start_failure_);
  }
  // All that finish() does for a call that has no copies.
  void check_op() {
    if (user_op_) user_op_->check_result();
  }

  Function function() const { return function_; }
  // Whether the provider needs nothing of it once it has started, and finish() does nothing.
  bool is_direct() const { return !has_copies_ && !user_op_; }
  // Nothing is kept of a datatype that the program can free, or of much memory.
  bool is_worth_keeping() const;
  // If `call` differs in its addresses at most, and not in which are a device's, takes those.
  bool rebind(const Call& call);

  // The same as rebind(), for a call that needs no copies and no vote. It changes nothing, and
  // gives the addresses for post().
  [[gnu::always_inline]] bool matches_directly(const Call& call, const void*& input,
                                               void*& output) const {
    if (call.function.kind == Kind::barrier) return true;
    if (!is_plain_ || !matches(call, input, output)) return false;
    // The displacements of a vector call may lead anywhere.
    return !GpuDrivers::may_have_cuda() ||
           (!info(call.function.kind).is_vector() && is_fixed_on_host(input_, input) &&
            is_fixed_on_host(output_, output)) ||
           driver_finds_same_memory(input, output);
  }
  [[gnu::always_inline]] int post(const void* input, void* output, void* context) const {
    const Provider& provider = prepared_.get_deleter();
    return provider.ops->post(provider.ep, prepared_.get(), input, output, context);
  }

  std::shared_ptr<PreparedCall> older;  // For CallCache.

 private:
  [[gnu::always_inline]] bool matches(const Call& call, const void*& input, void*& output) const {
    const KindInfo& kind = info(call.function.kind);
    return has_scalars_of(call) && find_addresses(call, input, output) &&
           (!kind.reduces() || !user_op_ || user_op_->is_current()) &&
           (!kind.is_vector() || has_arrays_of(call));
  }
  [[gnu::always_inline]] static bool is_fixed_on_host(const Operand& operand, const void* address) {
    return HostMemory::is_fixed(address) || operand.size() == 0;
  }
  bool driver_finds_same_memory(const void* input, const void* output) const;
  [[gnu::always_inline]] bool has_arrays_of(const Call& call) const {
    const KindInfo& kind = info(call.function.kind);
    if (!is_in_place_ && call.send.address == MPI_IN_PLACE) return false;
    if (kind.reduces()) {
      if (call.receive_parts.counts == nullptr) return false;
      for (std::size_t rank = 0; rank < counts_.size(); ++rank) {
        if (call.receive_parts.count(rank) != static_cast<MPI_Count>(counts_[rank])) return false;
      }
      return true;
    }
    return (kind.send.counts == kAbsent || input_.has_parts(call.send_parts, kind.send)) &&
           (kind.receive.counts == kAbsent || output_.has_parts(call.receive_parts, kind.receive));
  }
  [[gnu::always_inline]] bool has_scalars_of(const Call& call) const {
    const KindInfo& kind = info(call.function.kind);
    return (kind.send.count == kind.receive.count || call.send.count == send_.count) &&
           (kind.send.type == kind.receive.type || call.send.type == send_.type) &&
           call.receive.count == receive_.count && call.receive.type == receive_.type &&
           (!kind.has_root() || call.root == root_) && (!kind.reduces() || call.op == op_);
  }

  // The buffer in whose place the program may give MPI_IN_PLACE.
  static constexpr bool omits_receive(Kind kind) {
    return kind == Kind::scatter || kind == Kind::scatterv;
  }
  static bool is_address(const void* address) {
    return address != MPI_BOTTOM && address != MPI_IN_PLACE;
  }
  [[gnu::always_inline]] bool find_addresses(const Call& call, const void*& input,
                                             void*& output) const {
    input = call.send.address;
    const void* result = call.receive.address;
    if (is_in_place_) {
      const bool scatters = omits_receive(call.function.kind);
      if ((scatters ? result : input) != MPI_IN_PLACE) return false;
      input = result = scatters ? input : result;
    }
    output = const_cast<void*>(result);  // NOLINT(*-const-cast): it was given as a void*.
    return (is_address(input) || input_.size() == 0) && (is_address(result) || output_.size() == 0);
  }

  bool read_reduction(const Call& call);
  bool read_exchange(const Call& call, const Reductions& reductions);
  bool read_buffer(Operand& into, const Buffer& buffer, const PartArrays& arrays,
                   std::size_t sections, const Reductions& reductions) const;
  void check_own_part() const;
  bool locate_buffers();  // Returns true if prepare() has yet to stage one.
  void pack_operands();
  int abandon(void* context, const Failure& failure);
  std::size_t longest_of_equal_parts() const;
  void describe_parts(sharp_collective& collective);
  bool has_one_buffer() const { return is_in_place_ || function_.kind == Kind::bcast; }
  bool is_root() const { return static_cast<std::size_t>(root_) == rank_; }

  // What a repeated call is compared with comes first.
  std::unique_ptr<sharp_prepared, Provider> prepared_;
  Buffer send_;
  Buffer receive_;
  MPI_Op op_{};
  int root_ = 0;
  bool is_plain_ = false;     // It has no copies and no vote.
  bool is_in_place_ = false;  // Then only one of the two operands is used.
  Function function_;

  bool has_copies_ = false;
  bool is_marked_for_vote_ = false;
  fi_addr_t group_ = FI_ADDR_NOTAVAIL;
  MPI_Comm comm_{};  // For packing.
  std::size_t rank_ = 0;
  std::size_t ranks_ = 0;
  std::size_t common_size_ = 0;
  Operand input_;
  Operand output_;
  Reduction reduction_;
  std::vector<std::size_t> counts_;  // Of a reduce_scatter.
  std::atomic<bool> is_retained_ = false;
  std::optional<LocalChannel> channel_;
  std::vector<DatatypeReference> references_;
  std::optional<UserOp> user_op_;
  std::optional<Failure> start_failure_;
};

// The error for a call that the provider has refused or failed. `error` is a positive FI_ code.
Failure failure_of(Function function, int error, std::string_view reason);

}  // namespace sharp::mpi
