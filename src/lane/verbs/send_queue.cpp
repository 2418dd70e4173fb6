#include "lane/verbs/send_queue.hpp"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "base/copy.hpp"

namespace sharp::verbs {
namespace {

ibv_send_wr describe(const Work& work, std::size_t peer_rail, ibv_sge& memory) {
  ibv_send_wr request{};
  request.wr_id = work.index;
  request.opcode = work.opcode;
  request.imm_data = work.target.id;  // Opaque, so its byte order does not matter.
  request.wr.rdma.remote_addr = work.target.address;
  request.wr.rdma.rkey = work.target.rkeys[peer_rail];
  if (!work.data.empty()) {
    memory = {reinterpret_cast<std::uintptr_t>(work.data.data()),
              static_cast<std::uint32_t>(work.data.size()), work.memory->mrs[work.rail]->lkey};
    request.sg_list = &memory;
    request.num_sge = 1;
  }
  return request;
}

}  // namespace

void SendQueue::add(Work work) {
  Completion* completion = work.completion;
  append(waiting_, std::move(work));
  if (completion != nullptr) ++completion->pending;
}

void SendQueue::append(List& to, Work work) {
  List& spare = shared_->spare;
  if (spare.empty()) spare.emplace_back();
  spare.front() = std::move(work);
  to.splice(to.end(), spare, spare.begin());
}

void SendQueue::open_inline(const Connection& connection, const Rails& rails) {
  for (std::size_t rail = 0; inline_queue_pair_ == nullptr && rail < rails.size(); ++rail) {
    inline_queue_pair_ = connection.inline_queue_pair(rail, sizeof InlineSend::frame);
    inline_rail_ = rail;
    verbs_ = &rails[rail].verbs();
  }
}

// Each is signaled, since its collective waits for the acknowledgement: until then the message may
// have to be sent again, which only this process can do.
bool SendQueue::send_inline(const Header& header, Bytes payload, Completion& completion) {
  if (payload.size() > kShortLimit || inline_queue_pair_ == nullptr ||
      ring_tail_ - ring_head_ == kInlineDepth || !has_allowance()) {
    return false;
  }
  InlineSend& send = ring_[ring_tail_ % kInlineDepth];
  copy_bytes(send.frame.data(), bytes_of(header));
  copy_short(send.frame.data() + sizeof header, payload);
  send.size = sizeof header + payload.size();
  send.index = next_index_[inline_rail_];
  send.completion = &completion;

  ibv_sge memory{reinterpret_cast<std::uintptr_t>(send.frame.data()),
                 static_cast<std::uint32_t>(send.size), 0};
  ibv_send_wr request;  // A plain send reads no other field.
  request.wr_id = send.index;
  request.next = nullptr;
  request.sg_list = &memory;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
  request.imm_data = 0;
  if (verbs_->post_send(inline_queue_pair_, request) != 0) return false;

  ++next_index_[inline_rail_];
  ++ring_tail_;
  count_posted();
  ++completion.pending;
  return true;
}

int SendQueue::post(const Connection& connection, std::uint64_t half) {
  std::array<std::size_t, kMaxRails> bound{};
  std::size_t rails = 0;
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    if (connection.is_bound(rail)) bound[rails++] = rail;
  }

  for (std::size_t stripe = 0; stripe < rails; ++stripe) {
    const std::size_t rail = bound[stripe];
    const auto goes_here = [&](const Work& work) { return work.stripe % rails == stripe; };
    List& posted = posted_[rail];
    auto next = std::ranges::find_if(waiting_, goes_here);
    while (next != waiting_.end() && posted.size() < kListDepth && has_allowance()) {
      const auto work =
          std::exchange(next, std::find_if(std::next(next), waiting_.end(), goes_here));
      work->half = half;
      work->rail = rail;
      work->index = next_index_[rail];
      ibv_sge memory{};
      ibv_send_wr request = describe(*work, connection.peer_rail(rail), memory);
      count_posted();
      // Requests complete in order, so only the last of a batch needs to say so.
      if (next == waiting_.end() || posted.size() + 1 == kListDepth || !has_allowance()) {
        request.send_flags = IBV_SEND_SIGNALED;
      }
      if (const int error = connection.post(rail, request); error != 0) {
        count_unposted();
        return error;
      }
      ++next_index_[rail];
      posted.splice(posted.end(), waiting_, work);
    }
  }
  return 0;
}

void SendQueue::acknowledge(std::size_t rail, std::uint64_t index) {
  for (; rail == inline_rail_ && ring_head_ != ring_tail_; ++ring_head_) {
    const InlineSend& send = ring_[ring_head_ % kInlineDepth];
    if (send.index > index) break;
    if (send.completion != nullptr) send.completion->finish(Status::ok);
    count_unposted();
  }
  if (posted_count_ > 0) acknowledge_listed(posted_[rail], index);
}

[[gnu::noinline]] void SendQueue::acknowledge_listed(List& posted, std::uint64_t index) {
  while (!posted.empty() && posted.front().index <= index) {
    finish(posted, posted.begin(), Status::ok);
    count_unposted();
  }
}

void SendQueue::reject(std::size_t rail, std::uint64_t index) {
  const auto work = std::ranges::find(posted_[rail], index, &Work::index);
  if (work == posted_[rail].end()) return;
  finish(posted_[rail], work, Status::io_error);
  count_unposted();
}

void SendQueue::doubt_posted(std::uint64_t half, Registry& registry) {
  inline_queue_pair_ = nullptr;
  for (List& posted : posted_) in_doubt_.splice(in_doubt_.end(), posted);
  while (ring_head_ != ring_tail_) doubt(ring_[ring_head_++ % kInlineDepth], half, registry);
  while (posted_count_ > 0) count_unposted();
  next_index_ = {};
}

// The next connection may be on a port that cannot send inline, so the copy is a registered one.
void SendQueue::doubt(const InlineSend& send, std::uint64_t half, Registry& registry) {
  try {
    Lease slot = registry.staging(send.size, Role::source);
    const MutableBytes frame = bytes_in(slot->pages).first(send.size);
    copy_bytes(frame.data(), Bytes(send.frame).first(send.size));
    append(in_doubt_, {.memory = std::move(slot),
                       .data = frame,
                       .completion = send.completion,
                       .half = half,
                       .rail = inline_rail_,
                       .index = send.index});
  } catch (const std::exception&) {
    if (send.completion != nullptr) send.completion->finish(Status::no_memory, link_);
  }
}

void SendQueue::settle(std::uint64_t half, const RailCounts& received) {
  for (auto next = in_doubt_.begin(); next != in_doubt_.end();) {
    const auto work = next++;
    if (work->half != half) continue;
    if (work->index < received[work->rail]) {
      finish(in_doubt_, work, Status::ok);
    } else {
      waiting_.splice(waiting_.end(), in_doubt_, work);
    }
  }
}

void SendQueue::fail_all(Status status) {
  for (List* list : {&waiting_, &in_doubt_}) {
    while (!list->empty()) finish(*list, list->begin(), status);
  }
}

void SendQueue::cancel(const Completion& completion) {
  for (List* list : {&waiting_, &in_doubt_}) {
    for (auto next = list->begin(); next != list->end();) {
      if (const auto work = next++; work->completion == &completion) {
        finish(*list, work, Status::canceled);
      }
    }
  }
  // What has been posted is a message, which has its own copy of the data.
  const auto let_go = [&](Completion*& waiter) {
    if (waiter == &completion) std::exchange(waiter, nullptr)->finish(Status::canceled);
  };
  for (List& posted : posted_) {
    for (Work& work : posted) let_go(work.completion);
  }
  for (std::uint32_t i = ring_head_; i != ring_tail_; ++i) {
    let_go(ring_[i % kInlineDepth].completion);
  }
}

bool SendQueue::is_writing_for(const Completion& completion) const {
  const auto writes = [&](const Work& work) {
    return work.completion == &completion && work.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  };
  return std::ranges::any_of(
      posted_, [&](const List& posted) { return std::ranges::any_of(posted, writes); });
}

bool SendQueue::has_work_for(const Completion& completion) const {
  for (std::uint32_t i = ring_head_; i != ring_tail_; ++i) {
    if (ring_[i % kInlineDepth].completion == &completion) return true;
  }
  const auto has_some = [&](const List& list) {
    return std::ranges::count(list, &completion, &Work::completion) > 0;
  };
  return has_some(waiting_) || has_some(in_doubt_) || std::ranges::any_of(posted_, has_some);
}

void SendQueue::finish(List& from, List::iterator work, Status status) {
  if (work->completion != nullptr) work->completion->finish(status, link_);
  work->memory = nullptr;
  shared_->spare.splice(shared_->spare.begin(), from, work);
}

}  // namespace sharp::verbs
