#include "mpi/memory.hpp"

#include <mutex>
#include <unordered_map>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"

namespace sharp::mpi {
namespace {

// A shorter message is copied wherever it lies.
constexpr MPI_Aint kShortestShared = 16384;

// It outlasts the endpoint, as its buffers do.
struct SharedBuffers {
  std::mutex mutex;
  std::unordered_map<void*, const Interposer*> owners;
};

// Null for any failure, since MPI may still have memory to give.
void* allocate_shared(MPI_Aint size) noexcept {
  Endpoint* endpoint = nullptr;
  void* memory = nullptr;
  try {
    const Interposer& interposer = immortal<Interposer>();
    endpoint = interposer.world_endpoint();
    if (endpoint != nullptr) memory = endpoint->allocate(static_cast<std::size_t>(size));
    if (memory == nullptr) return nullptr;
    auto& shared = immortal<SharedBuffers>();
    const std::scoped_lock lock(shared.mutex);
    shared.owners.emplace(memory, &interposer);
    return memory;
  } catch (...) {
    if (memory != nullptr) endpoint->free(memory);
    return nullptr;
  }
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
  const auto owner = shared.owners.extract(memory);
  lock.unlock();
  if (owner.empty()) return library().Free_mem(memory);
  if (Endpoint* endpoint = owner.mapped()->world_endpoint()) endpoint->free(memory);
  return MPI_SUCCESS;
}

}  // namespace sharp::mpi
