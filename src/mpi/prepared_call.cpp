#include "mpi/prepared_call.hpp"

#include <fmt/core.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <climits>

#include "base/collective.hpp"
#include "mpi/memory.hpp"

namespace sharp::mpi {
namespace {

// How many times `count` elements a rank's buffers hold. 0 for one that it does not use, and 1 for
// one whose parts are given by arrays.
struct SectionCounts {
  std::size_t input;
  std::size_t output;
};

SectionCounts count_sections(Kind kind, std::size_t ranks, bool is_root) {
  if (kind == Kind::barrier) return {0, 0};
  if (kind == Kind::bcast && is_root) return {1, 0};
  const Sections sections =
      sections_of(collective_numbered(info(kind).coll).value_or(Collective::barrier),
                  info(kind).is_vector() ? 1 : static_cast<Rank>(ranks), is_root);
  return {sections.input, sections.output};
}

// MPI_BOTTOM is an address only with a datatype or displacements that lead away from it.
bool has_valid_address(const Operand& operand) {
  return operand.size() == 0 ||
         (operand.address() != MPI_IN_PLACE &&
          (operand.address() != MPI_BOTTOM || operand.first_byte() != nullptr));
}

Failure staging_failure(Function function, std::size_t rank, const Failure& cause) {
  return {cause.error_class, fmt::format("{}: rank {} cannot stage its buffer: {}", function.name(),
                                         rank, cause.what())};
}

}  // namespace

Failure failure_of(Function function, int error, std::string_view reason) {
  const int error_class = error == FI_EINVAL   ? MPI_ERR_ARG
                          : error == FI_ENOMEM ? MPI_ERR_NO_MEM
                                               : MPI_ERR_OTHER;
  return {error_class, fmt::format("{}: {}", function.name(), reason)};
}

Outcome PreparedCall::read(const Call& call, int rank, int size, const Reductions& reductions) {
  prepared_.reset();
  user_op_.reset();
  input_.clear();
  output_.clear();
  counts_.clear();
  is_marked_for_vote_ = false;
  function_ = call.function;
  comm_ = call.comm;
  send_ = call.send;
  receive_ = call.receive;
  op_ = call.op;
  root_ = call.root;
  rank_ = static_cast<std::size_t>(rank);
  ranks_ = static_cast<std::size_t>(size);
  common_size_ = 0;
  if (root_ < 0 || root_ >= size) return Outcome::invalid;

  if (!info(function_.kind).reduces()) {
    reduction_ = {};
    if (!read_exchange(call, reductions)) return Outcome::invalid;
  } else if (const Outcome found = reductions.find(receive_.type, op_, reduction_);
             found != Outcome::taken) {
    return found;
  } else if (!read_reduction(call)) {
    return Outcome::invalid;
  }
  input_.move_to(send_.address);
  output_.move_to(receive_.address);
  if (!has_valid_address(input_) || !has_valid_address(output_)) return Outcome::invalid;
  locate_buffers();
  return Outcome::taken;
}

bool PreparedCall::locate_buffers() {
  const bool input_needs_staging = input_.locate();
  return output_.locate() || input_needs_staging;
}

[[gnu::noinline]] bool PreparedCall::driver_finds_same_memory(const void* input,
                                                              const void* output) const {
  if ((input_.is_surely_on_host(input) && output_.is_surely_on_host(output)) ||
      GpuDrivers::cuda() == nullptr) {
    return !has_device_buffer();
  }
  return input_.would_be_on_device(input) == input_.is_on_device() &&
         output_.would_be_on_device(output) == output_.is_on_device();
}

bool PreparedCall::read_reduction(const Call& call) {
  auto [inputs, outputs] = count_sections(function_.kind, ranks_, is_root());
  std::size_t operands = 0;
  std::size_t results = 0;
  if (function_.kind == Kind::reduce_scatter) {
    if (call.receive_parts.counts == nullptr) return false;
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      const MPI_Count count = call.receive_parts.count(rank);
      if (count < 0 || __builtin_add_overflow(operands, count, &operands)) return false;
      counts_.push_back(static_cast<std::size_t>(count));
    }
    results = counts_[rank_];
  } else {
    if (receive_.count < 0 || __builtin_mul_overflow(receive_.count, inputs, &operands)) {
      return false;
    }
    results = static_cast<std::size_t>(receive_.count) * outputs;
    common_size_ = static_cast<std::size_t>(receive_.count) * reduction_.elements.size;
  }

  is_in_place_ = send_.address == MPI_IN_PLACE && (outputs > 0 || function_.kind == Kind::exscan);
  const Datatype& type = reduction_.elements;
  if (reduction_.op == SHARP_USER_OP && type.size > 0) user_op_.emplace(op_, type);
  return is_in_place_ ? output_.set(operands, type)
                      : input_.set(operands, type) && output_.set(results, type);
}

bool PreparedCall::read_exchange(const Call& call, const Reductions& reductions) {
  auto [inputs, outputs] = count_sections(function_.kind, ranks_, is_root());
  const bool scatters = omits_receive(function_.kind);
  is_in_place_ = inputs > 0 && outputs > 0 && (scatters ? receive_ : send_).address == MPI_IN_PLACE;
  if (is_in_place_) (scatters ? outputs : inputs) = 0;

  const KindInfo& kind = info(function_.kind);
  if ((inputs > 0 && !call.send_parts.are_given(kind.send)) ||
      (outputs > 0 && !call.receive_parts.are_given(kind.receive)) ||
      !read_buffer(input_, send_, call.send_parts, inputs, reductions) ||
      !read_buffer(output_, receive_, call.receive_parts, outputs, reductions)) {
    return false;
  }
  if (kind.is_vector() || inputs + outputs == 0) return true;
  common_size_ =
      inputs > 0 && !(scatters && outputs > 0) ? input_.size() / inputs : output_.size() / outputs;
  // MPI forbids sizes that differ, but some libraries take a receive that is too long.
  return kind.has_root() || is_in_place_ || output_.size() == common_size_ * outputs;
}

// A datatype of no elements is not looked at, since MPI allows it to be null.
bool PreparedCall::read_buffer(Operand& into, const Buffer& buffer, const PartArrays& arrays,
                               std::size_t sections, const Reductions& reductions) const {
  if (sections == 0) return true;
  Datatype type;
  if (arrays.counts == nullptr) {
    std::size_t count = 0;
    return buffer.count == 0 ||
           (buffer.count > 0 && !__builtin_mul_overflow(buffer.count, sections, &count) &&
            reductions.describe(buffer.type, type) && into.set(count, type));
  }
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    const MPI_Count count = arrays.count(rank);
    Operand::Part part;
    if (count != 0) {
      MPI_Datatype handle = arrays.types != nullptr ? arrays.type(rank) : buffer.type;
      const bool is_known = handle == type.handle && handle != MPI_Datatype{};
      if (count < 0 || !(is_known || reductions.describe(handle, type))) return false;
      part = {static_cast<std::size_t>(count), arrays.displacement(rank), 0, type};
      const MPI_Count unit = arrays.types != nullptr ? 1 : type.extent;
      if (__builtin_mul_overflow(part.displacement, unit, &part.offset)) return false;
    }
    if (!into.add(part)) return false;
  }
  return true;
}

std::size_t PreparedCall::longest_of_equal_parts() const {
  const SectionCounts most = count_sections(function_.kind, ranks_, true);
  return common_size_ * std::max(most.input, most.output);
}

std::optional<std::size_t> PreparedCall::longest_buffer() const {
  const Kind kind = function_.kind;
  if (!info(kind).is_vector()) return longest_of_equal_parts();
  if (kind != Kind::allgatherv && kind != Kind::reduce_scatter) return std::nullopt;
  // Every rank has all the counts, and one buffer with all the parts.
  return (kind == Kind::allgatherv || is_in_place_ ? output_ : input_).size();
}

bool PreparedCall::may_be_too_long_to_pack() const {
  return !info(function_.kind).reduces() && longest_of_equal_parts() > INT_MAX;
}

bool PreparedCall::is_too_long_to_pack() const {
  return (!input_.is_run() && input_.size() > INT_MAX) ||
         (!output_.is_run() && output_.size() > INT_MAX);
}

bool PreparedCall::is_in_host_memory() const {
  return (input_.size() == 0 || probe(input_.first_byte()) == Access::allowed) &&
         (output_.size() == 0 || probe(output_.first_byte()) == Access::allowed);
}

bool PreparedCall::has_long_device_buffer() const {
  return (input_.is_on_device() && input_.size() > kLongestShortBuffer) ||
         (output_.is_on_device() && output_.size() > kLongestShortBuffer);
}

// This is not handed back: only this rank sees it, and the others are on their way to the provider.
void PreparedCall::check_own_part() const {
  const Kind kind = function_.kind;
  if (is_in_place_ || info(kind).reduces() || kind == Kind::bcast ||
      (info(kind).has_root() ? !is_root() : kind != Kind::allgatherv)) {
    return;
  }
  const bool scatters = omits_receive(kind);
  const auto own_size = [&](const Operand& operand, bool has_all) {
    if (operand.has_parts_by_rank()) return operand.parts()[rank_].size();
    return has_all ? operand.size() / ranks_ : operand.size();
  };
  const std::size_t sent = own_size(input_, scatters);
  const std::size_t received = own_size(output_, !scatters);
  if (sent == received) return;
  throw Failure(
      MPI_ERR_TRUNCATE,
      fmt::format("{}: rank {} sends {} bytes {}, and receives {}", function_.name(), rank_, sent,
                  info(kind).is_vector() ? "to itself" : "for each rank", received));
}

void PreparedCall::describe_parts(sharp_collective& collective) {
  if (input_.has_parts_by_rank()) collective.send = input_.describe_parts();
  if (output_.has_parts_by_rank()) collective.receive = output_.describe_parts();
  if (function_.kind == Kind::reduce_scatter) {
    if (reduction_.elements.size == 0) counts_.assign(ranks_, 0);
    collective.receive.counts = counts_.data();
  } else if (function_.kind == Kind::gatherv) {
    collective.count = is_root() ? collective.receive.counts[rank_] : input_.size();
  } else if (function_.kind == Kind::scatterv) {
    collective.count = is_root() ? collective.send.counts[rank_] : output_.size();
  }
}

Outcome PreparedCall::prepare(Provider provider, fi_addr_t group) {
  check_own_part();
  const KindInfo& kind = info(function_.kind);
  group_ = group;
  for (Operand* operand : {&input_, &output_}) {
    const bool needs_copy =
        !operand->is_run() || operand->address() == MPI_BOTTOM || operand->is_on_device();
    if (needs_copy && operand->size() > 0) operand->stage();
  }

  sharp_collective collective{};
  collective.size = sizeof collective;
  collective.coll_addr = group;
  collective.coll = kind.coll;
  collective.op = reduction_.op;
  collective.datatype = reduction_.datatype;
  collective.index_datatype = reduction_.index_datatype;
  collective.root = static_cast<std::size_t>(root_);
  collective.count =
      kind.reduces() && common_size_ > 0 ? static_cast<std::size_t>(receive_.count) : common_size_;
  if (kind.is_vector()) describe_parts(collective);
  if (user_op_) {
    collective.user_op = user_op_->describe();
    user_op_->pack_on(comm_);
  } else if (collective.op == SHARP_USER_OP) {
    collective.op = FI_BOR;  // The elements have no bytes.
  }

  const std::uint64_t flags = (has_one_buffer() ? SHARP_IN_PLACE : 0) |
                              (function_.form == Form::blocking ? 0 : SHARP_NO_WAIT);
  sharp_prepared* made = nullptr;
  const int result = provider.ops->prepare_collective(provider.ep, &collective, flags, &made);
  if (result == -FI_EMSGSIZE && user_op_) return Outcome::long_elements;
  if (result != 0) throw failure_of(function_, -result, fi_strerror(-result));
  prepared_ = {made, provider};
  has_copies_ = input_.is_staged() || output_.is_staged();
  is_plain_ = !has_copies_ && !is_marked_for_vote_;
  return Outcome::taken;
}

void PreparedCall::retain_handles() {
  is_retained_.store(true, std::memory_order_relaxed);
  if (user_op_) user_op_->retain();
  if (input_.is_predefined() && output_.is_predefined() && input_.is_run() && output_.is_run()) {
    return;
  }
  MPI_Datatype last{};
  for (const Operand* operand : {&input_, &output_}) {
    for (const Operand::Part& part : operand->parts()) {
      if (part.type.is_predefined || part.type.handle == last) continue;
      last = part.type.handle;
      references_.emplace_back(last);
    }
  }
  comm_ = has_live_world() ? library().self : channel_.emplace(comm_).comm();
  if (user_op_) user_op_->pack_on(comm_);
}

void PreparedCall::release_handles() noexcept {
  if (user_op_) user_op_->release();
  references_.clear();
  channel_.reset();
  is_retained_.store(false, std::memory_order_release);
}

// A persistent request keeps its addresses, and the program may have put other memory there.
void PreparedCall::pack_operands() {
  if (function_.form == Form::persistent && locate_buffers()) {
    prepare(prepared_.get_deleter(), group_);
  }
  input_.allocate();
  output_.allocate();
  if (input_.is_staged()) input_.pack(comm_);
  if (output_.is_staged() && is_in_place_) output_.pack(comm_);
  if (function_.form != Form::blocking) output_.begin_request();
}

// The other ranks are on their way into the collective, and must neither wait for ever nor get a
// result without this rank's data. A barrier in its place matches none of their calls, and
// canceling it fails the group.
[[gnu::cold]] int PreparedCall::abandon(void* context, const Failure& failure) {
  start_failure_ = staging_failure(function_, rank_, failure);
  const Provider& provider = prepared_.get_deleter();
  const sharp_call barrier{group_, FI_BARRIER, FI_VOID, FI_NOOP, 0, nullptr, nullptr, 0, context};
  const int posted = provider.ops->run(provider.ep, &barrier);
  if (posted != SHARP_PENDING) check_start();
  fi_cancel(&provider.ep->fid, context);
  return posted;
}

int PreparedCall::start(void* context) {
  start_failure_.reset();
  try {
    pack_operands();
  } catch (const Failure& failure) {
    if (!has_device_buffer()) throw;
    return abandon(context, failure);
  } catch (const std::bad_alloc&) {
    return abandon(context, Failure(MPI_ERR_NO_MEM, "out of memory"));
  }
  const int result = start_directly(context);
  if (result != -FI_EADDRINUSE || input_.is_staged()) return result;
  // MPI forbids buffers that overlap, but its libraries put up with some.
  input_.stage();
  prepare(prepared_.get_deleter(), group_);
  return start(context);
}

int PreparedCall::start_directly(void* context) const {
  if (!has_one_buffer()) return post(input_.data(), output_.data(), context);
  void* buffer = (input_.size() > 0 ? input_ : output_).data();
  return post(buffer, buffer, context);
}

void PreparedCall::finish() {
  check_start();
  check_op();
  try {
    if (output_.is_staged()) output_.unpack(comm_);
  } catch (const Failure& failure) {
    if (!output_.is_on_device()) throw;
    throw staging_failure(function_, rank_, failure);
  }
}

bool PreparedCall::is_worth_keeping() const {
  constexpr std::size_t kMostStaging = 64 * KiB;
  return prepared_ && input_.is_predefined() && output_.is_predefined() &&
         !has_long_device_buffer() &&
         input_.staging_capacity() + output_.staging_capacity() <= kMostStaging;
}

bool PreparedCall::rebind(const Call& call) {
  const void* input = nullptr;
  void* output = nullptr;
  if (!matches(call, input, output) ||
      (GpuDrivers::may_have_cuda() && !driver_finds_same_memory(input, output))) {
    return false;
  }
  comm_ = call.comm;
  input_.move_to(input);
  output_.move_to(output);
  return true;
}

}  // namespace sharp::mpi
