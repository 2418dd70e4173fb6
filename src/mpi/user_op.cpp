#include "mpi/user_op.hpp"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <mutex>
#include <unordered_map>

#include "base/immortal.hpp"

namespace sharp::mpi {
namespace {

struct RetainedOps {
  struct Use {
    std::size_t users = 0;
    bool is_freed = false;
  };

  std::mutex mutex;
  std::unordered_map<MPI_Op, Use> uses;
};

}  // namespace

UserOp::UserOp(MPI_Op op, const Datatype& type) : op_(op), type_(type), batch_(INT_MAX) {
  check(library().Op_commutative(op, &is_commutative_));
  if (type.is_run) return;

  constexpr MPI_Count kBatchBytes = 16 * KiB;
  constexpr MPI_Count kAlignment = alignof(std::max_align_t);
  MPI_Count lower = 0;
  MPI_Count span = 0;
  check(library().Type_get_true_extent_x(type.handle, &lower, &span));
  // Elements that interleave, or that run backwards, go one at a time.
  const MPI_Count batch =
      type.extent >= span && span > 0 ? std::max<MPI_Count>(kBatchBytes / type.extent, 1) : 1;
  // The function may treat the elements as C structures, and so touch the padding around them.
  const MPI_Count padding = std::clamp<MPI_Count>(type.extent, 0, kBatchBytes);
  const auto round_down = [](MPI_Count offset) { return offset & -kAlignment; };
  const MPI_Count begin = round_down(lower - padding);
  const MPI_Count room =
      round_down(lower + (batch - 1) * type.extent + span + padding + kAlignment) - begin;
  batch_ = static_cast<std::size_t>(batch);
  scratch_ = allocate_storage(2 * static_cast<std::size_t>(room));
  unpacked_in_ = displaced(scratch_.get(), -begin);
  unpacked_inout_ = displaced(unpacked_in_, room);
}

void UserOp::release() noexcept {
  if (!std::exchange(is_retained_, false)) return;
  auto& retained = immortal<RetainedOps>();
  std::unique_lock lock(retained.mutex);
  const auto use = retained.uses.find(op_);
  if (--use->second.users > 0) return;
  const bool is_freed = use->second.is_freed;
  retained.uses.erase(use);
  lock.unlock();
  if (!is_freed) return;
  note_op_freed();
  library().Op_free(&op_);
}

void UserOp::retain() {
  auto& retained = immortal<RetainedOps>();
  const std::scoped_lock lock(retained.mutex);
  ++retained.uses[op_].users;
  is_retained_ = true;
}

void UserOp::combine(const void* in, void* inout, std::size_t count, void* context) noexcept {
  auto& self = *static_cast<UserOp*>(context);
  try {
    for (std::size_t done = 0; done < count; done += self.batch_) {
      const std::size_t offset = done * self.type_.size;
      self.combine_batch(static_cast<const std::byte*>(in) + offset,
                         static_cast<std::byte*>(inout) + offset,
                         std::min(self.batch_, count - done));
    }
  } catch (const Reported& reported) {
    self.error_ = reported.code;
  } catch (...) {
    self.error_ = MPI_ERR_OTHER;
  }
}

void UserOp::combine_batch(const std::byte* in, std::byte* inout, std::size_t count) const {
  const auto apply = [&](const void* left, void* right) {
    check(library().Reduce_local(left, right, static_cast<int>(count), type_.handle, op_));
  };
  if (type_.is_run) return apply(in, inout);
  type_.unpack(in, count, unpacked_in_, comm_);
  type_.unpack(inout, count, unpacked_inout_, comm_);
  apply(unpacked_in_, unpacked_inout_);
  type_.pack(unpacked_inout_, count, inout, comm_);
}

int free_op(MPI_Op* op, const PassOn& pass_on) noexcept {
  if (op == nullptr || !is_right_library()) return pass_on();
  auto& retained = immortal<RetainedOps>();
  UserOp::note_op_freed();
  std::unique_lock lock(retained.mutex);
  if (const auto use = retained.uses.find(*op); use != retained.uses.end()) {
    use->second.is_freed = true;
    *op = MPI_OP_NULL;
    return MPI_SUCCESS;
  }
  lock.unlock();
  return pass_on();
}

}  // namespace sharp::mpi
