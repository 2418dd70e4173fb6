#include "mpi/memory.hpp"

#include <mutex>
#include <new>
#include <unordered_set>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"

namespace sharp::mpi {
namespace {

// A shorter message is copied wherever it lies.
constexpr MPI_Aint kShortestShared = 16384;

// It outlasts the endpoint, as its buffers do.
struct SharedBuffers {
  std::mutex mutex;
  std::unordered_set<void*> addresses;
};

void* allocate_shared(MPI_Aint size) {
  Endpoint* endpoint = immortal<Interposer>().world_endpoint();
  void* memory = endpoint != nullptr ? endpoint->allocate(static_cast<std::size_t>(size)) : nullptr;
  if (memory == nullptr) return nullptr;
  auto& shared = immortal<SharedBuffers>();
  try {
    const std::scoped_lock lock(shared.mutex);
    shared.addresses.insert(memory);
  } catch (const std::bad_alloc&) {
    endpoint->free(memory);
    return nullptr;
  }
  return memory;
}

}  // namespace

// Hints ask for what only MPI knows how to give.
int allocate_memory(MPI_Aint size, MPI_Info info, void* address) noexcept {
  if (!is_right_library()) return MPI_ERR_OTHER;
  const bool may_share = size >= kShortestShared && info == library().no_info && address != nullptr;
  void* memory = may_share ? allocate_shared(size) : nullptr;
  if (memory == nullptr) return library().Alloc_mem(size, info, address);
  copy_bytes(address, bytes_of(memory));
  return MPI_SUCCESS;
}

int free_memory(void* memory) noexcept {
  if (!is_right_library()) return MPI_ERR_OTHER;
  auto& shared = immortal<SharedBuffers>();
  std::unique_lock lock(shared.mutex);
  const bool is_shared = shared.addresses.erase(memory) > 0;
  lock.unlock();
  if (!is_shared) return library().Free_mem(memory);
  if (Endpoint* endpoint = immortal<Interposer>().world_endpoint()) endpoint->free(memory);
  return MPI_SUCCESS;
}

}  // namespace sharp::mpi
