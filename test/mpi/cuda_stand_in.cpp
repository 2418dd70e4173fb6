// A stand-in for libcuda.so.1, with two devices.
//
// A device pointer is a mapping without access, whose bytes the driver reaches through a hidden
// alias. So code that touches one crashes. A copy happens as late as CUDA allows, which is when its
// stream is waited for. So code that does not wait gets stale data.

#include "cuda_stand_in.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace sharp::cuda {

struct OpaqueContext {
  Device device = 0;
  bool is_active = false;
};

struct OpaqueStream {
  bool waits_for_legacy = true;
};

namespace {

struct Allocation {
  std::size_t size;
  std::byte* alias;  // The address itself, for memory that the program has registered.
  Memory memory;
  Context context;  // Null for a pool's, and for one that is mapped.
  Device device;
};

struct Work {
  Context context;
  Stream stream;  // Null for the legacy one.
  std::function<void()> run;
};

struct State : StandIn {
  std::mutex mutex;
  bool is_initialized = false;
  std::array<OpaqueContext, 2> primaries{{{0}, {1}}};
  std::deque<OpaqueContext> others;
  std::map<Address, Allocation> allocations;
  std::vector<Work> pending;
};

State& state() {
  static State all;
  return all;
}

std::vector<Context>& context_stack() {
  thread_local std::vector<Context> stack;
  return stack;
}

Context current() {
  return context_stack().empty() ? nullptr : context_stack().back();
}

// These run the body of a call, if the driver is in a state for it.
Result initialized(auto body) {
  const std::scoped_lock lock(state().mutex);
  if (!state().is_initialized) return kNotInitialized;
  return state().sticky_error != kSuccess ? state().sticky_error : body();
}
Result in_context(auto body) {
  return initialized(
      [&] { return current() != nullptr && current()->is_active ? body() : kInvalidContext; });
}
Result on_primary(Device device, auto body) {
  return initialized([&] {
    if (device < 0 || device >= std::ssize(state().primaries)) return kInvalidDevice;
    body(state().primaries[static_cast<std::size_t>(device)]);
    return kSuccess;
  });
}

// An address as the driver sees it.
struct Place {
  explicit Place(Address address) : bytes(reinterpret_cast<std::byte*>(address)) {
    auto found = state().allocations.upper_bound(address);
    if (found != state().allocations.end() && found->second.memory != Memory::pinned) {
      room = found->first - address;
    }
    if (found == state().allocations.begin()) return;
    const Address offset = address - (--found)->first;
    if (offset >= found->second.size) return;
    allocation = &found->second;
    bytes = allocation->alias + offset;
    room = allocation->size - offset;
  }
  bool is_pageable() const { return allocation == nullptr; }
  bool is_on_device() const { return !is_pageable() && allocation->memory != Memory::pinned; }

  const Allocation* allocation = nullptr;
  std::byte* bytes;
  std::size_t room = SIZE_MAX;  // To the end of the allocation, or to the start of a device's.
};

Result allocate(Memory memory, std::size_t size, Address* address) {
  return in_context([&] {
    if (size == 0) return kInvalidValue;
    const int file = ::memfd_create("device", MFD_CLOEXEC);
    if (::ftruncate(file, static_cast<off_t>(size)) != 0) return kOutOfMemory;
    constexpr int kAccess = PROT_READ | PROT_WRITE;
    const bool has_no_context = memory == Memory::pool || memory == Memory::mapped;
    const bool is_hidden = memory == Memory::device || has_no_context;
    void* const wanted = std::exchange(state().next_address, nullptr);
    void* const shown = ::mmap(wanted, size, is_hidden ? PROT_NONE : kAccess,
                               MAP_SHARED | (wanted != nullptr ? MAP_FIXED : 0), file, 0);
    void* const alias = ::mmap(nullptr, size, kAccess, MAP_SHARED, file, 0);
    ::close(file);
    if (shown == MAP_FAILED || alias == MAP_FAILED) return kOutOfMemory;
    *address = address_of(shown);
    state().allocations[*address] = {size, static_cast<std::byte*>(alias), memory,
                                     has_no_context ? nullptr : current(), current()->device};
    return kSuccess;
  });
}

void unmap(Address address, const Allocation& allocation) {
  if (address == address_of(allocation.alias)) return;
  ::munmap(reinterpret_cast<void*>(address), allocation.size);
  ::munmap(allocation.alias, allocation.size);
}

Stream resolve(Stream stream) {
  thread_local OpaqueStream own;
  return address_of(stream) == kPerThreadStream ? &own : stream;
}

void submit(Stream stream, std::function<void()> run) {
  state().pending.push_back({current(), resolve(stream), std::move(run)});
  state().pending_copies = state().pending.size();
}

void wait_for(Stream handle) {
  Stream stream = resolve(handle);
  const bool waits_for_legacy = stream == nullptr || stream->waits_for_legacy;
  std::erase_if(state().pending, [&](const Work& work) {
    const bool is_due = work.context == current() &&
                        (work.stream == nullptr ? waits_for_legacy : work.stream == stream);
    if (is_due) work.run();
    return is_due;
  });
  state().pending_copies = state().pending.size();
}

// Only a copy to pageable memory, or within the host, has ended when its call returns. A source in
// pageable memory may be reused at once.
void enqueue(const Place& to, const Place& from, std::size_t size, Stream stream) {
  const std::vector<std::byte> snapshot(from.bytes, from.bytes + (from.is_pageable() ? size : 0));
  submit(stream,
         [=] { std::memcpy(to.bytes, snapshot.empty() ? from.bytes : snapshot.data(), size); });
  if (to.is_pageable() || (!to.is_on_device() && !from.is_on_device())) wait_for(stream);
}

Result copy_rows(const Copy2D& rows, Stream stream) {
  const Place to(rows.to.address);
  const Place from(rows.from.address);
  if (state().copy_error != kSuccess) return state().copy_error;
  if ((rows.height - 1) * rows.to.pitch + rows.width > to.room ||
      (rows.height - 1) * rows.from.pitch + rows.width > from.room) {
    return kInvalidValue;
  }
  StandIn::Copies& copies = state().copies;
  ++copies.calls;
  if (to.is_pageable() || from.is_pageable()) ++copies.pageable;
  for (const Place* place : {&to, &from}) {
    if (!place->is_on_device()) continue;
    (place == &to ? copies.bytes_to_device : copies.bytes_from_device) += rows.width * rows.height;
    if (place->allocation->device != current()->device) ++copies.foreign;
  }
  for (std::size_t row = 0; row < rows.height; ++row) {
    enqueue(Place(rows.to.address + row * rows.to.pitch),
            Place(rows.from.address + row * rows.from.pitch), rows.width, stream);
  }
  return kSuccess;
}

void expose(const void* address) {
  const std::scoped_lock lock(state().mutex);
  ::mprotect(const_cast<void*>(address),  // NOLINT(*-const-cast)
             state().allocations.at(address_of(address)).size, PROT_READ | PROT_WRITE);
}

void create_context(Device device) {
  const std::scoped_lock lock(state().mutex);
  context_stack().push_back(&state().others.emplace_back(OpaqueContext{device, true}));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

// A definition with other parameters would conflict with these.
#define DECLARE(name, ...) Result name(__VA_ARGS__);
SHARP_FOR_CUDA_FUNCTIONS(DECLARE)
SHARP_FOR_CUDA_TEST_FUNCTIONS(DECLARE)

StandIn* sharp_stand_in() {
  state().expose = expose;
  state().create_context = create_context;
  return &state();
}

Result cuInit(unsigned flags) {
  const std::scoped_lock lock(state().mutex);
  if (flags != 0) return kInvalidValue;
  state().is_initialized = true;
  return kSuccess;
}

Result cuGetErrorName(Result error, const char** name) {
  *name = error == kIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return *name != nullptr ? kSuccess : kInvalidValue;
}

Result cuDeviceGet(Device* device, int ordinal) {
  return on_primary(ordinal, [&](const OpaqueContext& primary) { *device = primary.device; });
}

Result cuDevicePrimaryCtxGetState(Device device, unsigned* flags, int* is_active) {
  return on_primary(device, [&](const OpaqueContext& primary) {
    *flags = 0;
    *is_active = primary.is_active ? 1 : 0;
  });
}

Result cuDevicePrimaryCtxRetain(Context* context, Device device) {
  return on_primary(device, [&](OpaqueContext& primary) {
    ++state().retained_contexts;
    primary.is_active = true;
    *context = &primary;
  });
}

Result cuDevicePrimaryCtxRelease_v2(Device device) {
  return on_primary(device, [](const OpaqueContext&) { --state().retained_contexts; });
}

Result cuDevicePrimaryCtxReset_v2(Device device) {
  return on_primary(device, [](OpaqueContext& primary) {
    primary.is_active = false;
    std::erase_if(state().allocations, [&](const auto& entry) {
      if (entry.second.context == &primary) unmap(entry.first, entry.second);
      return entry.second.context == &primary;
    });
  });
}

Result cuCtxGetCurrent(Context* context) {
  return initialized([&] {
    *context = current();
    return kSuccess;
  });
}

Result cuCtxSetCurrent(Context context) {
  return initialized([&] {
    if (current() != nullptr) context_stack().pop_back();
    if (context != nullptr) context_stack().push_back(context);
    return kSuccess;
  });
}

Result cuCtxPushCurrent_v2(Context context) {
  return initialized([&] {
    if (context == nullptr) return kInvalidValue;
    context_stack().push_back(context);
    return kSuccess;
  });
}

Result cuCtxPopCurrent_v2(Context* context) {
  return initialized([&] {
    if (current() == nullptr) return kInvalidContext;
    *context = current();
    context_stack().pop_back();
    return kSuccess;
  });
}

Result cuMemAlloc_v2(Address* address, std::size_t size) {
  return allocate(Memory::device, size, address);
}

Result cuMemAllocAsync(Address* address, std::size_t size, Stream /*stream*/) {
  return allocate(Memory::pool, size, address);
}

Result cuMemAllocManaged(Address* address, std::size_t size, unsigned flags) {
  return flags == kAttachGlobal ? allocate(Memory::managed, size, address) : kInvalidValue;
}

Result cuMemHostAlloc(void** pointer, std::size_t size, unsigned /*flags*/) {
  Address address = 0;
  const Result result = allocate(Memory::pinned, size, &address);
  *pointer = reinterpret_cast<void*>(address);
  return result;
}

Result cuMemFree_v2(Address address) {
  return initialized([&] {
    wait_for({});
    const auto entry = state().allocations.extract(address);
    if (entry) unmap(address, entry.mapped());
    return entry ? kSuccess : kInvalidValue;
  });
}

Result cuMemFreeHost(void* pointer) {
  return cuMemFree_v2(address_of(pointer));
}

Result cuMemAddressReserve(Address* address, std::size_t size, std::size_t /*alignment*/,
                           Address /*wanted*/, LongFlags /*flags*/) {
  void* const reserved = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *address = address_of(reserved);
  return reserved != MAP_FAILED ? kSuccess : kOutOfMemory;
}

// The memory is made only when it is mapped, so a handle is just its size.
Result cuMemCreate(Handle* handle, std::size_t size, const AllocationProperties* /*properties*/,
                   LongFlags /*flags*/) {
  *handle = size;
  return kSuccess;
}

Result cuMemRelease(Handle /*handle*/) {
  return kSuccess;
}

Result cuMemMap(Address address, std::size_t size, std::size_t offset, Handle handle,
                LongFlags /*flags*/) {
  if (offset + size > handle) return kInvalidValue;
  state().next_address = reinterpret_cast<void*>(address);
  return allocate(Memory::mapped, size, &address);
}

Result cuMemSetAccess(Address address, std::size_t /*size*/, const AccessRights* /*rights*/,
                      std::size_t /*count*/) {
  return initialized([&] { return Place(address).is_on_device() ? kSuccess : kInvalidValue; });
}

// The addresses are freed with the memory.
Result cuMemUnmap(Address address, std::size_t /*size*/) {
  return cuMemFree_v2(address);
}

Result cuMemAddressFree(Address /*address*/, std::size_t /*size*/) {
  return kSuccess;
}

Result cuMemHostRegister_v2(void* pointer, std::size_t size, unsigned /*flags*/) {
  return in_context([&] {
    if (state().register_error != kSuccess) return state().register_error;
    const Address address = address_of(pointer);
    if (!Place(address).is_pageable() || !Place(address + size - 1).is_pageable()) {
      return kAlreadyRegistered;
    }
    ++state().registrations;
    state().allocations[address] = {size, static_cast<std::byte*>(pointer), Memory::pinned,
                                    current(), current()->device};
    return kSuccess;
  });
}

// An address that the driver does not know is no error.
Result cuPointerGetAttributes(unsigned count, Attribute* names, void** values, Address address) {
  return initialized([&] {
    ++state().pointer_queries;
    const Place place(address);
    const Allocation known =
        place.is_pageable() ? Allocation{0, nullptr, Memory::host, nullptr, -2} : *place.allocation;
    const unsigned type = place.is_pageable()    ? 0
                          : place.is_on_device() ? kDeviceMemory
                                                 : kHostMemory;
    for (unsigned i = 0; i < count; ++i) {
      switch (names[i]) {
        case kContext: *static_cast<Context*>(values[i]) = known.context; break;
        case kMemoryType: *static_cast<unsigned*>(values[i]) = type; break;
        case kIsManaged: *static_cast<bool*>(values[i]) = known.memory == Memory::managed; break;
        case kDeviceOrdinal: *static_cast<int*>(values[i]) = known.device; break;
        case kRangeStart:
          *static_cast<Address*>(values[i]) =
              place.is_pageable() ? 0 : address + place.room - known.size;
          break;
        case kRangeSize: *static_cast<std::size_t*>(values[i]) = known.size; break;
        default: return kInvalidValue;
      }
    }
    return kSuccess;
  });
}

// It does not wait for any thread's stream, so that it shows what a kernel elsewhere would see.
Result cuMemcpy(Address to, Address from, std::size_t size) {
  return in_context([&] {
    if (size > Place(to).room || size > Place(from).room) return kInvalidValue;
    enqueue(Place(to), Place(from), size, nullptr);
    if (!Place(from).is_pageable()) wait_for({});
    return kSuccess;
  });
}

Result cuMemcpyAsync(Address to, Address from, std::size_t size, Stream stream) {
  return in_context(
      [&] { return copy_rows({{.address = from}, {.address = to}, size, 1}, stream); });
}

Result cuMemcpy2DAsync_v2(const Copy2D* rows, Stream stream) {
  return in_context([&] {
    for (const Copy2D::End& end : {rows->from, rows->to}) {
      if (end.memory_type != kUnifiedMemory || end.pitch < rows->width ||
          end.pitch > state().max_pitch) {
        return kInvalidValue;
      }
    }
    return copy_rows(*rows, stream);
  });
}

Result cuLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
  return in_context([&] {
    submit(stream, [=] { function(argument); });
    return kSuccess;
  });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  return in_context([&] {
    *stream = new OpaqueStream{flags != kNonBlockingStream};
    ++state().streams;
    return kSuccess;
  });
}

Result cuStreamDestroy_v2(Stream stream) {
  return initialized([&] {
    delete stream;
    --state().streams;
    return kSuccess;
  });
}

Result cuStreamSynchronize(Stream stream) {
  return in_context([&] {
    wait_for(stream);
    return kSuccess;
  });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace sharp::cuda
