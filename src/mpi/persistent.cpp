#include "mpi/persistent.hpp"

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"
#include "mpi/nonblocking.hpp"
#include "mpi/progress_hook.hpp"
#include "mpi/recording.hpp"
#include "mpi/request_times.hpp"

namespace sharp::mpi {
namespace {

class PersistentCall final : public PendingCall {
 public:
  PersistentCall(CallCache::Entry prepared, Group group, MPI_Comm comm)
      : channel_(comm), group_(std::move(group)), prepared_(std::move(prepared)) {
    prepared_->retain_handles();
    check(library().Comm_get_errhandler(comm, &handler_));
  }
  ~PersistentCall() { library().Errhandler_free(&handler_); }

  void make_request(MPI_Request* request) const {
    const Library& mpi = library();
    check(mpi.Recv_init(nullptr, 0, mpi.byte, 0, channel_.tag(), channel_.comm(), request));
  }

  // `self` keeps this alive until the collective ends. Returns false if it is active already.
  bool post(std::shared_ptr<PersistentCall> self) noexcept {
    if (self_) return false;
    self_ = std::move(self);
    completion.reset();
    try {
      const int posted = prepared_->start(completion.context());
      Interposer::existing().note_staging(*prepared_);
      if (posted == 0) completion.succeed(0);
      if (posted < 0) completion.fail(-posted, fi_strerror(-posted));
    } catch (...) {
      completion.fail(FI_EOTHER, "its buffers could not be packed");
    }
    return true;
  }
  // The receive has been started by now.
  void await() noexcept { completion.is_done() ? complete() : complete_in_hook(*this); }

 private:
  // A message that is too long is the only way to make the program's wait fail.
  void complete() noexcept override {
    static constexpr std::byte kError{};
    std::shared_ptr<PersistentCall> self = std::move(self_);
    const bool has_failed =
        finish_request(prepared_->function(), prepared_.get(), completion) != MPI_SUCCESS;
    const Library& mpi = library();
    if (has_failed) mpi.Comm_set_errhandler(channel_.comm(), handler_);
    MPI_Request send{};
    if (mpi.Isend(&kError, has_failed ? 1 : 0, mpi.byte, 0, channel_.tag(), channel_.comm(),
                  &send) == MPI_SUCCESS) {
      mpi.Request_free(&send);
    }
    release_from_hook(std::move(self));  // The program may have freed the request by now.
  }

  LocalChannel channel_;
  Group group_;
  CallCache::Entry prepared_;
  MPI_Errhandler handler_{};  // The one that the communicator had when the request was made.
  std::shared_ptr<PersistentCall> self_;
};

class PersistentRequests {
 public:
  struct Entry {
    Function function;
    Outcome outcome{};
    std::shared_ptr<PersistentCall> call{};  // Null if it was handed back.
  };

  void add(MPI_Request request, Entry entry) {
    const std::scoped_lock lock(mutex_);
    std::swap(entries_[request], entry);
    persistent_requests = entries_.size();
  }

  std::optional<Entry> find(MPI_Request request) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(request);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  std::shared_ptr<PersistentCall> remove(MPI_Request request) {
    const std::scoped_lock lock(mutex_);
    auto node = entries_.extract(request);
    persistent_requests = entries_.size();
    return node ? std::move(node.mapped().call) : nullptr;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<MPI_Request, Entry> entries_;
};

}  // namespace

void make_persistent(CallCache::Entry prepared, Group group, MPI_Comm comm, MPI_Request* request) {
  const Function function = prepared->function();
  auto call = std::make_shared<PersistentCall>(std::move(prepared), std::move(group), comm);
  call->make_request(request);
  immortal<PersistentRequests>().add(*request, {function, Outcome::taken, std::move(call)});
}

void note_handed_back(MPI_Request request, Function function, Outcome outcome) noexcept {
  try {
    immortal<PersistentRequests>().add(request, {function, outcome});
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): only the report will lack it.
  }
}

// The collectives are posted first, so that their messages travel while MPI starts the receives.
int start_requests(int count, const MPI_Request* requests, const PassOn& pass_on) noexcept {
  if (requests == nullptr || count <= 0) return pass_on();
  auto& interposer = Interposer::existing();
  finish_releases();
  PendingCall* posted = nullptr;
  for (MPI_Request request : std::span(requests, static_cast<std::size_t>(count))) {
    const CallCounter::Clock::time_point began = interposer.start_timing();
    auto entry = immortal<PersistentRequests>().find(request);
    if (!entry) continue;
    if (PersistentCall* call = entry->call.get()) {
      if (interposer.has_finished()) {
        say("a persistent collective cannot be started after MPI_Finalize");
        return MPI_ERR_REQUEST;
      }
      if (call->post(std::move(entry->call))) call->next = std::exchange(posted, call);
    }
    interposer.count(entry->function, entry->outcome, began);
  }
  std::optional<TimedCompletion> timed;
  if (interposer.reports()) timed.emplace(std::span(requests, static_cast<std::size_t>(count)));
  const int code = pass_on();
  while (posted != nullptr) {
    static_cast<PersistentCall*>(std::exchange(posted, posted->next))->await();
  }
  return code;
}

// The entry goes first, since another thread may get the handle as soon as MPI has freed it.
int free_request(const MPI_Request* request, const PassOn& pass_on) noexcept {
  if (request == nullptr || Interposer::existing().has_finished()) return pass_on();
  finish_releases();
  forget_request(*request);
  forget_timed_request(*request);
  const std::shared_ptr<PersistentCall> call = immortal<PersistentRequests>().remove(*request);
  return pass_on();
}

}  // namespace sharp::mpi
