#include "mpi/memory.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <unordered_set>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {
namespace {

// Shorter messages are always copied, so shared memory would gain nothing.
constexpr MPI_Aint kShortestShared = 16 * 1024 + 1;

// This outlives the endpoint, because the buffers do.
struct SharedBuffers {
  std::mutex mutex;
  std::unordered_set<void*> addresses;
  const Interposer* owner = nullptr;
};

}  // namespace

// A call with info hints goes to MPI, which alone understands them. So does one that fails here,
// since MPI may still have memory.
bool allocate_shared(MPI_Aint size, MPI_Info info, void* address) noexcept {
  if (size < kShortestShared || address == nullptr || !is_right_library() ||
      info != library().no_info) {
    return false;
  }
  Endpoint* endpoint = nullptr;
  void* memory = nullptr;
  try {
    const Interposer& interposer = immortal<Interposer>();
    endpoint = interposer.world_endpoint();
    if (endpoint != nullptr) memory = endpoint->allocate(static_cast<std::size_t>(size));
    if (memory == nullptr) return false;
    auto& shared = immortal<SharedBuffers>();
    const std::scoped_lock lock(shared.mutex);
    shared.addresses.insert(memory);
    if (shared.owner == nullptr) shared.owner = &interposer;
  } catch (...) {
    if (memory != nullptr) endpoint->free(memory);
    return false;
  }
  copy_bytes(address, bytes_of(memory));
  return true;
}

bool free_shared(void* memory) noexcept {
  constexpr std::uintptr_t kSmallestPage = 4096;  // MPI's own buffers seldom start on one.
  if (reinterpret_cast<std::uintptr_t>(memory) % kSmallestPage != 0) return false;
  auto& shared = immortal<SharedBuffers>();
  if (const std::scoped_lock lock(shared.mutex); shared.addresses.erase(memory) == 0) return false;
  if (Endpoint* endpoint = shared.owner->world_endpoint()) endpoint->free(memory);
  return true;
}

// Drivers reserve the addresses of device memory without access, or map the device there. The
// kernel refuses to copy from either.
Access probe(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};  // NOLINT(*-const-cast): it is only read.
  if (::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) == 1) return Access::allowed;
  return errno == EFAULT ? Access::refused : Access::unknown;
}

}  // namespace sharp::mpi
