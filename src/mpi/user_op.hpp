#pragma once

#include <sharp/ext.h>

#include <atomic>
#include <cstdint>
#include <utility>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "mpi/datatype.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {

// Lets the provider apply an op of the program's to packed elements. It goes through
// MPI_Reduce_local, so the function may be in any language, and gets the datatype's own handle.
class UserOp : NonMovable {
 public:
  // Throws Reported.
  UserOp(MPI_Op op, const Datatype& type);
  ~UserOp() { release(); }

  // `comm` is for packing. It must be set before the provider applies the op.
  void pack_on(MPI_Comm comm) { comm_ = comm; }
  sharp_user_op describe() { return {combine, this, type_.size, is_commutative_}; }

  // Between these the op stays valid, although the program frees it.
  void retain();
  void release() noexcept;
  // Whether the handle is sure to mean the op that it did.
  bool is_current() const { return ops_freed_ == all_ops_freed_.load(std::memory_order_relaxed); }
  // Throws Reported if MPI has failed to apply it.
  void check_result() { check(std::exchange(error_, MPI_SUCCESS)); }
  // MPI may now give the handle of any op to another.
  static void note_op_freed() { ++all_ops_freed_; }

 private:
  static void combine(const void* in, void* inout, std::size_t count, void* context) noexcept;
  void combine_batch(const std::byte* in, std::byte* inout, std::size_t count) const;

  static inline constinit std::atomic<std::uint64_t> all_ops_freed_ = 0;

  MPI_Op op_;
  Datatype type_;
  MPI_Comm comm_{};
  int is_commutative_ = 0;
  std::uint64_t ops_freed_ = all_ops_freed_;
  bool is_retained_ = false;
  int error_ = MPI_SUCCESS;
  std::size_t batch_;  // The most elements for one call of the function.
  // For a datatype with gaps: room for both operands of a batch, and where each begins.
  Storage scratch_;
  void* unpacked_in_ = nullptr;
  void* unpacked_inout_ = nullptr;
};

// MPI_Op_free. An op that a request still needs is freed when the last such request lets it go.
int free_op(MPI_Op* op, const PassOn& pass_on) noexcept;

}  // namespace sharp::mpi
