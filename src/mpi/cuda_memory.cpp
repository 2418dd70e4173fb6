#include "mpi/cuda_memory.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "base/immortal.hpp"
#include "base/non_movable.hpp"
#include "mpi/gpu_drivers.hpp"
#include "mpi/host_memory.hpp"
#include "mpi/memory.hpp"

namespace sharp::mpi {

struct PinnedBuffer::Block {
  Storage storage;
  std::byte* data = nullptr;
  std::size_t pooled_size = 0;  // 0 if it is not the pool's.
  bool needs_pinning = false;
  Block* next = nullptr;
};

namespace {

// The blocks are never freed, since locking and unlocking are slow and may wait for the device.
// They are our own memory, which the driver only locks. Memory from cuMemHostAlloc would vanish
// when the program resets its device.
struct PinnedPool {
  static constexpr std::size_t kLimit = 32 * MiB;

  PinnedBuffer::Block*& idle(std::size_t size) {
    return idle_by_size[static_cast<std::size_t>(std::countr_zero(size))];
  }

  std::mutex mutex;
  std::array<PinnedBuffer::Block*, std::bit_width(kLimit)> idle_by_size{};
  std::size_t bytes = 0;
};

// What the driver knows of an address. For one that is not its own, that is all zeros.
struct PointerInfo {
  PointerInfo(const cuda::Api& api, const void* address) {
    std::array names{cuda::kMemoryType, cuda::kIsManaged, cuda::kContext, cuda::kDeviceOrdinal};
    std::array<void*, names.size()> values{&memory_type, &is_managed, static_cast<void*>(&context),
                                           &ordinal};
    result = api.cuPointerGetAttributes(names.size(), names.data(), values.data(),
                                        cuda::address_of(address));
  }

  cuda::Result result;
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  cuda::Context context = nullptr;
  int ordinal = 0;
};

// The allocation that has an address. It is empty if the driver knows of none.
struct AllocationRange {
  AllocationRange(const cuda::Api& api, cuda::Address address) {
    std::array names{cuda::kRangeStart, cuda::kRangeSize};
    std::array<void*, names.size()> values{&start, &size};
    api.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
  }

  cuda::Address start = 0;
  std::size_t size = 0;
};

// How many of these bytes one copy can take. It must not leave or enter an allocation.
std::size_t count_in_one_allocation(const cuda::Api& api, cuda::Address first, std::size_t size) {
  if (const AllocationRange own(api, first); first - own.start < own.size) {
    return std::min<std::size_t>(size, own.start + own.size - first);
  }
  while (true) {
    const AllocationRange last(api, first + size - 1);
    if (last.size == 0 || last.start <= first || last.start - first >= size) return size;
    size = last.start - first;
  }
}

void check_cuda(const cuda::Api& api, const char* function, cuda::Result result) {
  if (result == cuda::kSuccess) return;
  const char* name = nullptr;
  api.cuGetErrorName(result, &name);
  throw Failure(MPI_ERR_OTHER, fmt::format("{} returned {}", function,
                                           name != nullptr ? name : std::to_string(result)));
}

// Makes a context current that can reach an address, and then puts the thread's own back. The
// thread may have none, or that of another device.
class ContextScope : NonMovable {
 public:
  ContextScope(const cuda::Api& api, const void* address) : api_(&api) {
    const PointerInfo pointer(api, address);
    check_cuda(api, "cuPointerGetAttributes", pointer.result);
    const cuda::Result result =
        api.cuCtxPushCurrent_v2(pointer.context != nullptr ? pointer.context : borrow(pointer));
    if (result != cuda::kSuccess) give_back();
    check_cuda(api, "cuCtxPushCurrent", result);
  }
  ~ContextScope() {
    cuda::Context popped = nullptr;
    api_->cuCtxPopCurrent_v2(&popped);
    give_back();
  }

 private:
  // Memory from a pool or from cuMemMap belongs to a device, and to no context. Its primary context
  // serves, unless that would have to be started although the thread has another.
  cuda::Context borrow(const PointerInfo& pointer) {
    const cuda::Api& api = *api_;
    cuda::Device device = 0;
    unsigned flags = 0;
    int is_active = 0;
    cuda::Context context = nullptr;
    check_cuda(api, "cuDeviceGet", api.cuDeviceGet(&device, pointer.ordinal));
    api.cuDevicePrimaryCtxGetState(device, &flags, &is_active);
    if (is_active == 0) api.cuCtxGetCurrent(&context);
    if (context != nullptr) return context;
    check_cuda(api, "cuDevicePrimaryCtxRetain", api.cuDevicePrimaryCtxRetain(&context, device));
    retained_ = device;
    return context;
  }
  void give_back() const {
    if (retained_) api_->cuDevicePrimaryCtxRelease_v2(*retained_);
  }

  const cuda::Api* api_;
  std::optional<cuda::Device> retained_;
};

// How many of the first runs are alike and evenly spaced, as the rows of a matrix's column are.
std::size_t count_rows(std::span<const Run> runs) {
  if (runs.size() < 2 || runs[1].offset < runs[0].offset + static_cast<MPI_Count>(runs[0].size)) {
    return 1;
  }
  const auto breaks = [&](const Run& run, const Run& next) {
    return next.size != run.size || next.offset - run.offset != runs[1].offset - runs[0].offset ||
           next.packed_offset - run.packed_offset != runs[1].packed_offset - runs[0].packed_offset;
  };
  const auto last = std::ranges::adjacent_find(runs, breaks);
  return last == runs.end() ? runs.size() : static_cast<std::size_t>(last - runs.begin()) + 1;
}

// The copies between a buffer and its packed form, in one direction.
struct Copier {
  std::pair<void*, void*> to_and_from(const Run& run) const {
    void* own = displaced(address, run.offset);
    void* other = packed + run.packed_offset;
    return packs ? std::pair(other, own) : std::pair(own, other);
  }

  cuda::Copy2D describe(std::span<const Run> rows) const {
    const auto [to, from] = to_and_from(rows[0]);
    const auto [next_to, next_from] = to_and_from(rows[1]);
    const auto end = [](const void* first, const void* second) {
      return cuda::Copy2D::End{.address = cuda::address_of(first),
                               .pitch = cuda::address_of(second) - cuda::address_of(first)};
    };
    return {end(from, next_from), end(to, next_to), rows[0].size, rows.size()};
  }

  // The driver refuses rows that are too far apart, which then go one by one. So do runs from
  // MPI_BOTTOM, which need not be in one allocation.
  cuda::Result start(const cuda::Api& api, std::span<const Run> runs, cuda::Stream stream) const {
    while (!runs.empty()) {
      const std::span rows = runs.first(address == MPI_BOTTOM ? 1 : count_rows(runs));
      runs = runs.subspan(rows.size());
      if (rows.size() > 1) {
        const cuda::Copy2D all = describe(rows);
        if (api.cuMemcpy2DAsync_v2(&all, stream) == cuda::kSuccess) continue;
      }
      for (const Run& run : rows) {
        if (const cuda::Result result = start(api, run, stream); result != cuda::kSuccess) {
          return result;
        }
      }
    }
    return cuda::kSuccess;
  }

  // One run from MPI_BOTTOM may have blocks in adjacent allocations.
  cuda::Result start(const cuda::Api& api, const Run& run, cuda::Stream stream) const {
    const auto [to, from] = to_and_from(run);
    cuda::Result result = cuda::kSuccess;
    for (std::size_t done = 0; done < run.size && result == cuda::kSuccess;) {
      std::size_t size = run.size - done;
      if (address == MPI_BOTTOM) {
        size = count_in_one_allocation(api, cuda::address_of(packs ? from : to) + done, size);
      }
      result = api.cuMemcpyAsync(cuda::address_of(to) + done, cuda::address_of(from) + done, size,
                                 stream);
      done += size;
    }
    return result;
  }

  void* address;
  std::byte* packed;
  bool packs;
};

}  // namespace

bool is_cuda_memory(const void* address) {
  const cuda::Api* api = GpuDrivers::cuda();
  if (api == nullptr) return false;
  const PointerInfo pointer(*api, address);
  if (pointer.result == cuda::kSuccess) {
    return pointer.memory_type == cuda::kDeviceMemory || pointer.is_managed != 0;
  }
  // A driver that has failed may not answer, and the program's host buffers must still work.
  return pointer.result != cuda::kNotInitialized && probe(address) == Access::refused;
}

// Only offsets from MPI_BOTTOM may lead into several allocations, and so may the ends of one run.
const void* find_cuda_memory(const void* address, std::span<const Run> runs) {
  constexpr cuda::Address kSmallestPage = 4096;
  cuda::Address host_page = 0;
  for (const Run& run : address == MPI_BOTTOM ? runs : runs.first(1)) {
    for (const MPI_Count offset : {run.offset, run.offset + static_cast<MPI_Count>(run.size) - 1}) {
      const void* byte = displaced(address, offset);
      const cuda::Address page = cuda::address_of(byte) / kSmallestPage;
      if (page == host_page || HostMemory::is_known(byte)) continue;
      if (is_cuda_memory(byte)) return byte;
      host_page = page;
    }
  }
  return nullptr;
}

PinnedBuffer::PinnedBuffer(std::size_t size) {
  // The driver locks whole pages, and refuses a range that shares one with another.
  static const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  std::size_t pooled_size = 0;
  if (size <= kLongestShortBuffer) {
    const std::size_t rounded = std::bit_ceil(std::max(size, page));
    auto& pool = immortal<PinnedPool>();
    const std::scoped_lock lock(pool.mutex);
    if (Block*& idle = pool.idle(rounded); idle != nullptr) {
      block_.reset(std::exchange(idle, idle->next));
      return;
    }
    if (pool.bytes + rounded <= PinnedPool::kLimit) pooled_size = rounded;
    pool.bytes += pooled_size;
  }
  std::size_t room = std::max(size, pooled_size) + page;
  Storage storage = allocate_storage(room);
  void* start = storage.get();
  std::align(page, room - page, start, room);
  block_.reset(
      new Block{std::move(storage), static_cast<std::byte*>(start), pooled_size, pooled_size > 0});
}

std::byte* PinnedBuffer::data() const {
  return block_->data;
}

void PinnedBuffer::pin() const {
  if (!std::exchange(block_->needs_pinning, false)) return;
  GpuDrivers::cuda()->cuMemHostRegister_v2(data(), block_->pooled_size, cuda::kRegisterPortable);
}

void PinnedBuffer::Release::operator()(Block* block) const noexcept {
  if (block->pooled_size == 0) {
    delete block;
    return;
  }
  auto& pool = immortal<PinnedPool>();
  const std::scoped_lock lock(pool.mutex);
  block->next = std::exchange(pool.idle(block->pooled_size), block);
}

void DeviceCopy::begin_request(const void* address) {
  is_for_request_ = true;
  const void* on_device = find_cuda_memory(address, runs_);
  if (on_device == nullptr) return;
  const cuda::Api& api = *GpuDrivers::cuda();
  const ContextScope scope(api, on_device);
  packed_.pin();  // This too may wait for the device.
  check_cuda(api, "cuStreamSynchronize", api.cuStreamSynchronize(nullptr));
}

// The thread's own stream exists in every context. It waits for the legacy default stream, where
// cudaMemcpy may have left a transfer in flight. The stream for a request's result waits for none,
// and is not kept, since a reset of the device would destroy it unnoticed.
void DeviceCopy::transfer(const void* address, bool packs) const {
  const Copier copier{const_cast<void*>(address), data(), packs};  // NOLINT(*-const-cast)
  const void* on_device = find_cuda_memory(address, runs_);
  if (on_device == nullptr) {  // The buffer of a persistent request has been replaced.
    for (const Run& run : runs_) {
      const auto [to, from] = copier.to_and_from(run);
      std::memcpy(to, from, run.size);
    }
    return;
  }

  const cuda::Api& api = *GpuDrivers::cuda();
  const ContextScope scope(api, on_device);
  packed_.pin();
  auto* stream = reinterpret_cast<cuda::Stream>(cuda::kPerThreadStream);
  const bool needs_stream = is_for_request_ && !packs;
  if (needs_stream) {
    check_cuda(api, "cuStreamCreate", api.cuStreamCreate(&stream, cuda::kNonBlockingStream));
  }
  const cuda::Result copied = copier.start(api, runs_, stream);
  // Earlier copies must end even if one has failed, since the program gets its buffer back.
  const cuda::Result waited = api.cuStreamSynchronize(stream);
  if (needs_stream) api.cuStreamDestroy_v2(stream);
  check_cuda(api, "cuMemcpyAsync", copied);
  check_cuda(api, "cuStreamSynchronize", waited);
}

}  // namespace sharp::mpi
