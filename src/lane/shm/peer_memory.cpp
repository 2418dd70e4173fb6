#include "lane/shm/peer_memory.hpp"

#include <sys/mman.h>

#include <utility>

#include "lane/shm/segment.hpp"

namespace sharp::shm {
namespace {

// Null if there is no room.
Mapping reserve_address_space(std::size_t size) {
  void* room = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {room != MAP_FAILED ? static_cast<std::byte*>(room) : nullptr, Unmap{size}};
}

}  // namespace

WindowBudget::WindowBudget(const Heap& own_heap)
    : own_heap_(&own_heap), has_limit_(resource_limit(RLIMIT_AS) != SIZE_MAX) {
  if (has_limit_) reserve_ = reserve_address_space(32 * MiB);
}

void WindowBudget::keep_headroom() {
  if (has_limit_ && !reserve_address_space(8 * MiB)) give_back();
}

void WindowBudget::give_back() {
  reserve_.reset();
  for (PeerMemory* peer : peers_) peer->unmap_unless_held();
}

PeerMemory::PeerMemory(WindowBudget& budget) : budget_(&budget) {
  budget.peers_.push_back(this);
}

PeerMemory::~PeerMemory() {
  budget_->mapped_ -= reported_;
  std::erase(budget_->peers_, this);
}

const Outbox& PeerMemory::open(const Descriptor& segment, const Descriptor& heap,
                               std::size_t outbox) {
  budget_->with_room([&] {
    segment_ = Windows(segment, Segment::kWindowSize);
    const std::size_t size = round_to_pages(sizeof(Outbox));
    if (!segment_.contains(outbox, size) || outbox % page_size() != 0) {
      throw Error(Status::invalid, "a peer has offered malformed shared memory");
    }
    if (heap && !budget_->has_limit()) heap_ = Windows(heap, Heap::kWindowSize);
    inbox_ = segment_.map_pages(outbox, outbox + size);
  });
  return *reinterpret_cast<const Outbox*>(inbox_.get());
}

[[gnu::noinline]] std::byte* PeerMemory::map_afresh(Windows& file, std::size_t offset,
                                                    std::size_t size) {
  std::byte* mapped = budget_->with_room([&] { return file.map(offset, size); });
  report_size();
  return mapped;
}

[[gnu::noinline]] void PeerMemory::unmap_unless_held() noexcept {
  if (holds_ > 0) return;
  segment_.unmap_all();
  heap_.unmap_all();
  report_size();
}

void PeerMemory::report_size() noexcept {
  const std::size_t size = segment_.mapped_bytes() + heap_.mapped_bytes();
  budget_->mapped_ += size - std::exchange(reported_, size);
}

}  // namespace sharp::shm
