#include "mpi/local_channel.hpp"

#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"

namespace sharp::mpi {
namespace {

struct LocalComm {
  std::mutex mutex;
  MPI_Comm comm{};
  int tags = 0;  // How many have been given out, those below included.
  std::vector<int> spare_tags;
};

// Open MPI's MPI_Comm_create_group would copy the attributes of MPI_COMM_SELF, and a communicator
// that came from one of the program's sessions would end with that session.
MPI_Comm make_local_comm(MPI_Comm parent) {
  constexpr unsigned kTags = 32768;
  static constinit std::atomic<unsigned> calls = 0;  // Threads must give different tags.
  const Library& mpi = library();
  const bool has_self = has_live_world();
  if (has_self) {
    parent = mpi.self;
  } else if (const Transport* transport = immortal<Interposer>().transport()) {
    parent = transport->communicator().get();
  }
  int rank = 0;
  MPI_Group all{};
  MPI_Group alone{};
  MPI_Comm comm{};
  check(mpi.Comm_rank(parent, &rank));
  check(mpi.Comm_group(parent, &all));
  check(mpi.Group_incl(all, 1, &rank, &alone));
  check(has_self ? mpi.Comm_create(parent, alone, &comm)
                 : mpi.Comm_create_group(parent, alone, static_cast<int>(--calls % kTags), &comm));
  check(mpi.Group_free(&alone));
  check(mpi.Group_free(&all));
  check(mpi.Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
  return comm;
}

}  // namespace

LocalChannel::LocalChannel(MPI_Comm parent) {
  auto& local = immortal<LocalComm>();
  // Making a communicator runs MPI's progress, whose hook may close a channel. So the lock is not
  // held meanwhile, and another thread may be quicker.
  MPI_Comm fresh{};
  std::unique_lock lock(local.mutex);
  if (local.tags == 0) {
    lock.unlock();
    fresh = make_local_comm(parent);
    lock.lock();
    if (local.tags == 0) local.comm = std::exchange(fresh, {});
  }
  if (local.spare_tags.empty()) {
    // The destructor must not allocate.
    const auto needed = static_cast<std::size_t>(local.tags) + 1;
    if (local.spare_tags.capacity() < needed) local.spare_tags.reserve(2 * needed);
    local.spare_tags.push_back(local.tags++);
  }
  comm_ = local.comm;
  tag_ = local.spare_tags.back();
  local.spare_tags.pop_back();
  lock.unlock();
  if (fresh != MPI_Comm{}) library().Comm_free(&fresh);
}

LocalChannel::~LocalChannel() {
  auto& local = immortal<LocalComm>();
  std::unique_lock lock(local.mutex);
  local.spare_tags.push_back(tag_);
  if (std::ssize(local.spare_tags) < local.tags) return;
  local.spare_tags.clear();
  local.tags = 0;
  lock.unlock();
  library().Comm_free(&comm_);
}

bool has_live_world() {
  int has_begun = 0;
  int has_ended = 0;
  check(library().Initialized(&has_begun));
  check(library().Finalized(&has_ended));
  return has_begun != 0 && has_ended == 0;
}

}  // namespace sharp::mpi
