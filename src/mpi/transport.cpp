#include "mpi/transport.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <new>
#include <random>
#include <tuple>
#include <utility>

#include "client/wait.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/ranks.hpp"

namespace sharp::mpi {
namespace {

constexpr int kFrameTag = 0;
constexpr std::uint64_t kDataTags = 32767;  // The most that every MPI allows.

constexpr std::size_t kLongestTestedAtOnce = 8192;

constexpr std::uint32_t kIdlePollsPerProbe = 16;  // While some frame is awaited.
constexpr std::uint32_t kIdlePollsPerSweep = 4;

int mpi_tag(std::uint64_t tag) {
  return tag == 0 ? kFrameTag : static_cast<int>(1 + tag % kDataTags);
}

int fabric_error_of(int code) {
  int error_class = MPI_ERR_OTHER;
  library().Error_class(code, &error_class);
  if (error_class == MPI_ERR_TRUNCATE) return FI_ETRUNC;
  if (error_class == MPI_ERR_NO_MEM) return FI_ENOMEM;
  const bool is_lost = fault_tolerance().is_on() && error_class == FaultTolerance::kProcessFailed;
  return is_lost ? FI_EHOSTUNREACH : FI_EIO;
}

// What some MPIs export for the hooks in their progress loops.
struct HookSupport {
  int (*is_complete)(MPI_Request) =
      reinterpret_cast<int (*)(MPI_Request)>(find_function("PMPIX_Request_is_complete"));
  bool (*set_yielding)(bool) =
      reinterpret_cast<bool (*)(bool)>(find_function("opal_progress_set_yield_when_idle"));
};

const HookSupport& hook_support() {
  static const HookSupport found;
  return found;
}

template <auto Member, class... Arguments>
auto call_transport(void* self, Arguments... arguments) {
  return (static_cast<Transport*>(self)->*Member)(arguments...);
}

}  // namespace

Transport::Transport(std::unique_ptr<PrivateCommunicator> communicator)
    : communicator_(std::move(communicator)), comm_(communicator_->get()) {
  check(library().Comm_rank(comm_, &rank_));
  check(library().Comm_size(comm_, &size_));
  if (rank_ == 0) {
    std::random_device device;
    id_ = std::uniform_int_distribution<std::uint64_t>(1)(device);
  }
  check(library().Bcast(&id_, sizeof id_, byte_, 0, comm_));
  hook_support();
}

Transport::~Transport() {
  if (with_stranded_ == this) with_stranded_ = nullptr;
}

sharp_owner Transport::describe() {
  return {.size = sizeof(sharp_owner),
          .name = "mpi",
          .flags = 0,
          .context = this,
          .send = call_transport<&Transport::send>,
          .receive = call_transport<&Transport::receive>,
          .cancel = call_transport<&Transport::cancel>,
          .poll = call_transport<&Transport::poll>,
          .lose = call_transport<&Transport::lose>,
          .complete = nullptr};
}

// Makes sure that nothing need be allocated for one more transfer, from its start to its end.
int Transport::make_room() noexcept try {
  if (is_shut_down_) return -FI_ESHUTDOWN;
  const std::size_t held = transfers_.size() + spare_.size() + ended_.size();
  if (held < statuses_.size()) return 0;
  const std::size_t room = 2 * held + 64;
  transfers_.reserve(room);
  requests_.reserve(room);
  spare_.reserve(room);
  ended_.reserve(room);
  indices_.resize(room);
  statuses_.resize(room);
  return 0;
} catch (const std::bad_alloc&) {
  return -FI_ENOMEM;
}

int Transport::send(fi_addr_t to, std::uint64_t tag, const void* data, std::size_t size,
                    void* context) noexcept {
  if (const int refusal = make_room(); refusal != 0) return refusal;
  const Transfer transfer{context, static_cast<int>(to), mpi_tag(tag), true};
  MPI_Request request{};
  const int code = library().Isend(data, static_cast<int>(size), byte_, transfer.peer, transfer.tag,
                                   comm_, &request);
  if (code != MPI_SUCCESS) return -fabric_error_of(code);
  ++sent_less_received_;
  // MPI mostly sends a short message at once. This may be inside a hook: see test_without_progress.
  const auto is_complete = hook_support().is_complete;
  if (size <= kLongestTestedAtOnce && (is_complete == nullptr || is_complete(request) != 0)) {
    int done = 0;
    const int result = library().Test(&request, &done, MPI_STATUS_IGNORE);
    if (result != MPI_SUCCESS) return -fabric_error_of(result);
    if (done != 0) return SHARP_SENT;
  }
  transfers_.push_back(transfer);
  requests_.push_back(request);
  return 0;
}

int Transport::receive(fi_addr_t from, std::uint64_t tag, void* data, std::size_t size,
                       void* context) noexcept {
  if (const int refusal = make_room(); refusal != 0) return refusal;
  if (from == FI_ADDR_UNSPEC) {
    if (tag != 0) return -FI_EAGAIN;
    spare_.push_back({context, data, static_cast<int>(size)});
    return 0;
  }
  const Transfer transfer{context, static_cast<int>(from), mpi_tag(tag), false};
  // MPI's tags come round again, perhaps while a receive still waits for a late member.
  const bool is_refused =
      tag != 0 && std::ranges::any_of(transfers_, [&](const Transfer& other) {
        return !other.is_send && other.tag == transfer.tag && other.peer == transfer.peer;
      });
  return is_refused ? -FI_EAGAIN : -start_receive(transfer, data, static_cast<int>(size));
}

int Transport::start_receive(const Transfer& transfer, void* data, int size) {
  MPI_Request request{};
  const int code = library().Irecv(data, size, byte_, transfer.peer, transfer.tag, comm_, &request);
  if (code != MPI_SUCCESS) return fabric_error_of(code);
  transfers_.push_back(transfer);
  requests_.push_back(request);
  if (transfer.tag == kFrameTag) ++frame_receives_;
  return 0;
}

bool Transport::receive_into_spare(int peer) {
  if (spare_.empty()) return false;
  const auto [context, data, size] = spare_.back();
  if (start_receive({context, peer, kFrameTag, false}, data, size) != 0) return false;
  spare_.pop_back();
  return true;
}

void Transport::probe() {
  int found = 0;
  MPI_Status status{};
  do {
    // Under ULFM, a probe of any source fails until each death has been acknowledged.
    if (library().Iprobe(MPI_ANY_SOURCE, kFrameTag, comm_, &found, &status) != MPI_SUCCESS) {
      fault_tolerance().acknowledge_deaths(comm_);
      return;
    }
  } while (found != 0 && receive_into_spare(status.MPI_SOURCE));
}

// Stands in for probe() where MPI's progress must not be entered. It tries the members in turn,
// with a receive that is canceled unless it matches at once.
void Transport::sweep() {
  swept_ = (swept_ + 1) % size_;
  if (swept_ != rank_ && receive_into_spare(swept_)) cancel_receive(transfers_.size() - 1);
}

std::size_t Transport::poll(std::uint64_t flags, sharp_transfer_end* ends,
                            std::size_t room) noexcept {
  if (is_shut_down_) return 0;
  const HookSupport& hooks = hook_support();
  const bool is_nested = (flags & SHARP_POLL_NESTED) != 0;
  if (is_nested && hooks.is_complete != nullptr) {
    test_without_progress();
    if (ended_.empty() && ++idle_polls_ % kIdlePollsPerSweep == 0) sweep();
  } else {
    const bool did_yield = is_nested && hooks.set_yielding != nullptr && hooks.set_yielding(false);
    const bool is_idle = requests_.empty();
    if (is_idle) probe();
    test_all();
    if (!is_idle && ended_.empty() &&
        (frame_receives_ == 0 || ++idle_polls_ % kIdlePollsPerProbe == 0)) {
      probe();
    }
    if (did_yield) hooks.set_yielding(true);
  }

  const auto count = static_cast<std::ptrdiff_t>(std::min(room, ended_.size()));
  std::copy_n(ended_.begin(), count, ends);
  ended_.erase(ended_.begin(), ended_.begin() + count);
  return static_cast<std::size_t>(count);
}

void Transport::test_all() {
  if (requests_.empty()) return;
  int count = 0;
  const int code = library().Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                                      indices_.data(), statuses_.data());
  if (count <= 0) return;
  for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
    note_end(static_cast<std::size_t>(indices_[i]), statuses_[i],
             code == MPI_SUCCESS ? code : statuses_[i].MPI_ERROR);
  }
  remove_ended();
}

// MPICH's progress loop must not be entered from a hook. A test of a complete request does not.
void Transport::test_without_progress() {
  for (std::size_t index = 0; index < requests_.size(); ++index) {
    if (hook_support().is_complete(requests_[index]) == 0) continue;
    int done = 0;
    MPI_Status status{};
    const int code = library().Test(&requests_[index], &done, &status);
    note_end(index, status, code);
  }
  remove_ended();
}

void Transport::note_end(std::size_t index, const MPI_Status& status, int code) {
  const Transfer& transfer = transfers_[index];
  if (code != MPI_SUCCESS) [[unlikely]] {
    end(index, 0, fabric_error_of(code));
    return;
  }
  int size = 0;
  int was_canceled = 0;
  if (transfer.is_canceled) library().Test_cancelled(&status, &was_canceled);
  if (!transfer.is_send && was_canceled == 0) {
    library().Get_count(&status, byte_, &size);
    --sent_less_received_;
  }
  end(index, static_cast<std::size_t>(size), was_canceled != 0 ? FI_ECANCELED : 0);
}

void Transport::end(std::size_t index, std::size_t size, int error) {
  Transfer& transfer = transfers_[index];
  if (requests_[index] != no_request_) library().Request_free(&requests_[index]);
  requests_[index] = no_request_;
  if (!transfer.is_send && transfer.tag == kFrameTag) --frame_receives_;
  if (transfer.is_stranded && --stranded_ == 0) with_stranded_ = nullptr;
  ended_.push_back({transfer.context, size, error});
}

// It keeps the order, so that frames are delivered as they were matched.
void Transport::remove_ended() {
  std::size_t kept = 0;
  for (std::size_t index = 0; index < requests_.size(); ++index) {
    if (requests_[index] == no_request_) continue;
    requests_[kept] = requests_[index];
    transfers_[kept++] = transfers_[index];
  }
  requests_.resize(kept);
  transfers_.resize(kept);
}

void Transport::cancel(void* context) noexcept {
  const auto found = std::ranges::find(transfers_, context, &Transfer::context);
  if (found != transfers_.end()) {
    cancel_receive(static_cast<std::size_t>(found - transfers_.begin()));
  }
}

void Transport::cancel_receive(std::size_t index) {
  Transfer& transfer = transfers_[index];
  if (!transfer.is_send && !std::exchange(transfer.is_canceled, true)) {
    library().Cancel(&requests_[index]);
  }
}

// The endpoint has polled for seconds since a member's death, so all that it sent has arrived, and
// nothing can make MPI touch the buffers again. A host that is cut off may come back.
void Transport::lose(fi_addr_t member, int is_cut_off) noexcept {
  for (std::size_t index = 0; index < transfers_.size(); ++index) {
    Transfer& transfer = transfers_[index];
    if (transfer.peer != static_cast<int>(member)) continue;
    cancel_receive(index);
    if (is_cut_off == 0) {
      end(index, 0, FI_EHOSTUNREACH);
    } else if (transfer.tag != kFrameTag && !std::exchange(transfer.is_stranded, true)) {
      ++stranded_;
      stranded_peer_ = transfer.peer;
      with_stranded_ = this;
    }
  }
  remove_ended();
}

std::optional<int> Transport::find_stranded(MPI_Comm comm) {
  const Transport* transport = with_stranded_.load(std::memory_order_acquire);
  if (transport == nullptr) [[likely]] {
    return std::nullopt;
  }
  const int peer = transport->stranded_peer_;
  const int rank = translate_ranks(transport->comm_, {&peer, 1}, comm).front();
  return rank != MPI_UNDEFINED ? std::optional(rank) : std::nullopt;
}

void Transport::discard_unmatched(std::vector<std::vector<std::byte>>& buffers) {
  int found = 0;
  int size = 0;
  MPI_Status status{};
  fault_tolerance().acknowledge_deaths(comm_);
  while (library().Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, &status) == MPI_SUCCESS &&
         found != 0) {
    library().Get_count(&status, byte_, &size);
    std::byte* data = buffers.emplace_back(size).data();
    if (make_room() != 0 ||
        start_receive({nullptr, status.MPI_SOURCE, status.MPI_TAG, false}, data, size) != 0) {
      return;
    }
  }
}

// Credits and control messages may still be on their way. The members take and drop them until all
// that were sent have been received. That count is off once a member has died.
bool Transport::shut_down(std::optional<MPI_Comm> alive) {
  const Library& mpi = library();
  for (std::size_t index = 0; index < transfers_.size(); ++index) cancel_receive(index);
  auto buffers = std::make_unique<std::vector<std::vector<std::byte>>>();
  client::Deadline deadline(std::chrono::seconds(5));
  enum Sum : std::uint8_t { kRequests, kUnreceived, kOutOfTime };
  std::array<std::int64_t, 3> sums{};
  do {
    discard_unmatched(*buffers);
    test_all();
    ended_.clear();
    sums = {std::ssize(requests_), alive ? 0 : sent_less_received_, deadline.has_passed() ? 1 : 0};
    if (mpi.Allreduce(MPI_IN_PLACE, sums.data(), sums.size(), MPI_INT64_T, MPI_SUM,
                      alive.value_or(comm_)) != MPI_SUCCESS) {
      break;
    }
  } while ((sums[kRequests] != 0 || sums[kUnreceived] != 0) && sums[kOutOfTime] == 0);
  is_shut_down_ = true;

  if (requests_.empty()) return true;
  for (MPI_Request& request : requests_) mpi.Request_free(&request);
  transfers_.clear();
  requests_.clear();
  std::ignore = buffers.release();
  return false;
}

}  // namespace sharp::mpi
