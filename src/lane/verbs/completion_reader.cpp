#include "lane/verbs/completion_reader.hpp"

#include <array>
#include <new>
#include <span>

#include "lane/verbs/verbs_link.hpp"

namespace sharp::verbs {

bool CompletionReader::read() {
  bool any = false;
  for (std::size_t number = 0; Rail & rail : *context_->rails) {
    std::array<ibv_wc, 16> batch;
    const int count = rail.verbs().poll_cq(rail.cq(), batch.size(), batch.data());
    if (count > 0) {
      any = true;
      for (const ibv_wc& completion : std::span(batch).first(static_cast<std::size_t>(count))) {
        try {
          on_completion(number, rail.receives(), completion);
        } catch (const std::bad_alloc&) {  // The message may be for any group.
          has_failed_ = true;
        }
      }
    } else if (count < 0) {
      has_failed_ = true;
    }
    rail.receives().replenish();
    ++number;
  }
  return any;
}

inline void CompletionReader::on_completion(std::size_t rail, ReceiveQueue& receives,
                                            const ibv_wc& completion) {
  Connection* connection = context_->pool->find(rail, completion.qp_num);
  VerbsLink* link = connection != nullptr ? connection->holder : nullptr;
  if ((completion.wr_id & ReceiveQueue::kReceiveBit) != 0) {
    const std::byte* buffer = receives.consume(completion.wr_id);
    // A receive that fails needs no action: its sender sees an error too.
    if (link == nullptr || completion.status != IBV_WC_SUCCESS) return;
    link->on_received(rail);
    on_receive(*link, completion, buffer);
  } else if (link != nullptr && completion.wr_id == Connection::kMarker) {
    connection->marker_arrived();
  } else if (link != nullptr) {
    link->on_sent(rail, completion);
  }
}

// A message is copied, so that those which come early never starve the shared queue.
inline void CompletionReader::on_receive(VerbsLink& from, const ibv_wc& completion,
                                         const std::byte* buffer) {
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    context_->exposures->count(from, completion.imm_data, completion.byte_len);
  } else if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    context_->exposures->decline(from, completion.imm_data);
  } else if (completion.byte_len >= sizeof(Header) && completion.byte_len <= kSlotSize) {
    const Bytes payload(buffer + sizeof(Header), completion.byte_len - sizeof(Header));
    if (payload.size() <= kShortLimit) {
      inbox_.push_short(from, load<Header>(buffer), payload);
    } else {
      keep_long(from, load<Header>(buffer), payload);
    }
  }
}

[[gnu::noinline]] void CompletionReader::keep_long(VerbsLink& from, const Header& header,
                                                   Bytes payload) {
  const std::uint32_t slot = inbox_.take_slot();
  const MutableBytes copy = inbox_.memory(slot).first(payload.size());
  copy_bytes(copy.data(), payload);
  context_->counters->copied_bytes += payload.size();
  inbox_.push(from, header, copy, slot);
}

}  // namespace sharp::verbs
