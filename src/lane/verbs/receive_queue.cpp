#include "lane/verbs/receive_queue.hpp"

#include <algorithm>
#include <utility>

#include "lane/verbs/rail.hpp"

namespace sharp::verbs {

ReceiveQueue::ReceiveQueue(const Rail& rail)
    : rail_(&rail),
      max_blocks_(std::clamp(static_cast<std::uint32_t>(rail.port().limits.max_srq_wr),
                             kSlotsPerBlock, kMaxSlots) /
                  kSlotsPerBlock) {
  blocks_.reserve(max_blocks_);
  add_block();
  ibv_srq_init_attr attr{};
  attr.attr.max_wr = static_cast<std::uint32_t>(max_blocks_) * kSlotsPerBlock;
  attr.attr.max_sge = 1;
  srq_ = own(rail.verbs(), rail.verbs().create_srq(rail.pd(), attr), "ibv_create_srq");
  post_unposted();
}

void ReceiveQueue::grow_for(std::size_t connections) {
  if (blocks_.size() == max_blocks_ || connections + kBatch <= blocks_.size() * kSlotsPerBlock) {
    return;
  }
  try {
    add_block();
    post_unposted();
  } catch (const Error&) {
    max_blocks_ = blocks_.size();
  }
}

void ReceiveQueue::add_block() {
  auto block = std::make_unique<Block>();
  block->pages = allocate_device_pages(kSlotsPerBlock * kSlotSize);
  block->mr = rail_->register_memory(block->pages.get(), bytes_in(block->pages).size(),
                                     IBV_ACCESS_LOCAL_WRITE);
  for (std::size_t i = 0; i < kSlotsPerBlock; ++i) {
    Slot& slot = block->slots[i];
    slot.buffer = block->pages.get() + i * kSlotSize;
    slot.memory = {reinterpret_cast<std::uintptr_t>(slot.buffer), kSlotSize, block->mr->lkey};
    slot.request = {kReceiveBit | (blocks_.size() * kSlotsPerBlock + i), nullptr, &slot.memory, 1};
    add_unposted(slot);
  }
  blocks_.push_back(std::move(block));
}

void ReceiveQueue::post_unposted() {
  ibv_recv_wr* refused = unposted_;
  const bool has_failed = rail_->verbs().post_receive(srq(), *unposted_, refused) != 0;
  unposted_ = has_failed ? refused : nullptr;
  unposted_count_ = 0;
  for (const ibv_recv_wr* left = unposted_; left != nullptr; left = left->next) ++unposted_count_;
}

}  // namespace sharp::verbs
