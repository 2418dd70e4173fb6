#pragma once

#include <sharp/ext.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"

// Records in the trace the calls that MPI itself runs. A failure here loses a record, and never
// fails a call.
namespace sharp::mpi {

// Calls are recorded while this lives, if the endpoint has a trace file. A process has one at a
// time.
class Recording : NonMovable {
 public:
  Recording(fid_ep* endpoint, const sharp_ops_ep& extension) noexcept;
  // Ends the records that this thread has open, since the endpoint closes inside MPI_Finalize.
  ~Recording();

  static bool is_on() { return is_on_.load(std::memory_order_acquire); }

 private:
  static inline constinit std::atomic<bool> is_on_ = false;
};

// Where the summary counts a call's time.
enum class CallClass : std::uint8_t {
  collective = SHARP_MPI_COLLECTIVE,
  other = SHARP_MPI_OTHER,  // Such as a constructor of a communicator.
};

struct Awaited;

// Lives for the duration of a call. `name` is like "MPI_Iallreduce", and must be static.
class RecordedCall : NonMovable {
 public:
  // For a call that all members of `comm` make, in the same order. The diagnosis counts such calls
  // to find who has not come, so give MPI_Comm{} for one that only some members make or record.
  RecordedCall(const char* name, MPI_Comm comm, CallClass what) noexcept {
    if (Recording::is_on()) [[unlikely]] {
      begin_collective(name, comm, what);
    }
  }
  // For a point-to-point call or a wait, while recording is on.
  RecordedCall(const char* name, std::span<const Awaited> awaited) noexcept;

  ~RecordedCall() {
    if (record_ != nullptr) [[unlikely]] {
      end();
    }
  }

  // Notes whether the call has failed. Without this, it counts as a success.
  int returning(int code) {
    has_failed_ = code != MPI_SUCCESS;
    return code;
  }

  static bool is_open_on_this_thread() { return innermost() != nullptr; }

 private:
  friend Recording;

  static RecordedCall*& innermost();
  void begin_collective(const char* name, MPI_Comm comm, CallClass what) noexcept;
  void begin(const char* name, std::span<const Awaited> awaited, std::uint8_t kind);
  void end() noexcept;

  sharp_trace_record* record_ = nullptr;
  RecordedCall* outer_ = nullptr;
  bool has_failed_ = false;
};

// For the request of each non-blocking or persistent collective, whoever runs it. A wait
// for it then counts as time in collectives.
void note_collective_request(MPI_Request request, MPI_Comm comm) noexcept;
// For a request that is about to be freed, since MPI will give its handle to another.
void forget_request(MPI_Request request) noexcept;

}  // namespace sharp::mpi
