#include "mpi/nonblocking.hpp"

#include <atomic>
#include <memory>
#include <utility>

#include "mpi/progress_hook.hpp"

namespace sharp::mpi {
namespace {

// It deletes itself once it has completed and MPI has freed its request, in either order.
class NonblockingCall final : public PendingCall {
 public:
  explicit NonblockingCall(Function function) : function_(function) {}

  // The hook completes the call even if MPI gives no request. Throws Reported.
  void await(CallCache::Entry prepared, const Communicator& communicator, MPI_Request* request) {
    prepared_ = std::move(prepared);
    group_ = communicator.group.hold();
    const int code = library().Grequest_start(query, release, cancel, this, &request_);
    if (code == MPI_SUCCESS) {
      *request = request_;
      owners_.store(2, std::memory_order_relaxed);
    }
    has_request_ = code == MPI_SUCCESS;
    complete_in_hook(*this);
    check(code);
  }

 private:
  void complete() noexcept override {
    code_ = finish_request(function_, prepared_.get(), completion);
    if (prepared_) prepared_->release_handles();
    release_from_hook(std::move(prepared_));
    release_from_hook(std::move(group_));
    if (has_request_) library().Grequest_complete(request_);
    release(this);
  }

  static int query(void* self, MPI_Status* status) {
    const Library& mpi = library();
    mpi.Status_set_cancelled(status, 0);
    mpi.Status_set_elements(status, mpi.byte, 0);
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    const int code = static_cast<NonblockingCall*>(self)->code_;
    if (code != MPI_SUCCESS) status->MPI_ERROR = code;  // Open MPI 4.1 ignores what this returns.
    return code;
  }
  static int release(void* self) {
    auto* call = static_cast<NonblockingCall*>(self);
    if (--call->owners_ == 0) delete call;
    return MPI_SUCCESS;
  }
  static int cancel(void* /*self*/, int /*is_complete*/) { return MPI_ERR_REQUEST; }

  Function function_;
  bool has_request_ = false;
  std::atomic<int> owners_ = 1;
  int code_ = MPI_SUCCESS;
  MPI_Request request_{};
  GroupHold group_;
  CallCache::Entry prepared_;  // Null if it is direct.
};

}  // namespace

void start_nonblocking(const CallCache::Entry& prepared, const Communicator& communicator,
                       MPI_Request* request) {
  finish_releases();
  PreparedCall& started = *prepared;
  const Function function = started.function();
  auto call = std::make_unique<NonblockingCall>(function);
  // A call with a copy of its buffers, or with a user op, stays with the request.
  CallCache::Entry needed;
  int posted =
      started.is_direct() ? started.start_directly(call->completion.context()) : -FI_EADDRINUSE;
  if (posted == -FI_EADDRINUSE) {
    needed = prepared;
    needed->retain_handles();
    posted = needed->start(call->completion.context());
  }
  if (posted == SHARP_PENDING) {
    return call.release()->await(std::move(needed), communicator, request);
  }
  if (posted != 0) throw failure_of(function, -posted, fi_strerror(-posted));

  if (needed) {
    needed->finish();
    needed->release_handles();
  }
  // Such a request is complete from the start, and costs less than a generalized one.
  check(
      library().Irecv(nullptr, 0, library().byte, MPI_PROC_NULL, 0, communicator.handle, request));
}

int finish_request(Function function, PreparedCall* prepared,
                   const client::Completion& completion) noexcept {
  try {
    try {
      if (prepared != nullptr) prepared->check_start();
      if (completion.error() != 0) {
        throw failure_of(function, completion.error(), completion.reason());
      }
      if (prepared != nullptr) prepared->finish();
      return MPI_SUCCESS;
    } catch (const Failure& failure) {
      return library().announce(failure);
    }
  } catch (const Reported& reported) {
    return reported.code;
  } catch (const std::exception& error) {
    say(error.what());
    return MPI_ERR_OTHER;
  }
}

}  // namespace sharp::mpi
