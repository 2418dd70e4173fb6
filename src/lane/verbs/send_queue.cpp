#include "lane/verbs/send_queue.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sharp::verbs {
namespace {

ibv_send_wr describe(const Work& work, ibv_sge& memory) {
  ibv_send_wr request{};
  request.wr_id = work.index;
  request.opcode = work.opcode;
  request.imm_data = work.target.id;  // Opaque, so its byte order does not matter.
  request.wr.rdma.remote_addr = work.target.address;
  request.wr.rdma.rkey = work.target.rkeys[work.rail];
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
  if (spare_->empty()) spare_->emplace_back();
  if (work.completion != nullptr) ++work.completion->pending;
  spare_->front() = std::move(work);
  waiting_.splice(waiting_.end(), *spare_, spare_->begin());
  ++size_;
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
    while (next != waiting_.end() && posted.size() < kSendDepth) {
      const auto work =
          std::exchange(next, std::find_if(std::next(next), waiting_.end(), goes_here));
      work->half = half;
      work->rail = rail;
      work->index = next_index_[rail];
      ibv_sge memory{};
      ibv_send_wr request = describe(*work, memory);
      // Requests complete in order, so only the last of a batch needs to say so.
      if (next == waiting_.end() || posted.size() + 1 == kSendDepth) {
        request.send_flags = IBV_SEND_SIGNALED;
      }
      if (const int error = connection.post(rail, request); error != 0) return error;
      ++next_index_[rail];
      posted.splice(posted.end(), waiting_, work);
    }
  }
  return 0;
}

void SendQueue::acknowledge(std::size_t rail, std::uint64_t index) {
  List& posted = posted_[rail];
  while (!posted.empty() && posted.front().index <= index) {
    finish(posted, posted.begin(), Status::ok);
  }
}

void SendQueue::reject(std::size_t rail, std::uint64_t index) {
  const auto work = std::ranges::find(posted_[rail], index, &Work::index);
  if (work != posted_[rail].end()) finish(posted_[rail], work, Status::io_error);
}

void SendQueue::doubt_posted() {
  for (List& posted : posted_) in_doubt_.splice(in_doubt_.end(), posted);
  next_index_ = {};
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
  for (List& posted : posted_) {  // Messages, which have their own copy of the data.
    for (Work& work : posted) {
      if (work.completion == &completion) {
        std::exchange(work.completion, nullptr)->finish(Status::canceled);
      }
    }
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
  const auto has_some = [&](const List& list) {
    return std::ranges::count(list, &completion, &Work::completion) > 0;
  };
  return has_some(waiting_) || has_some(in_doubt_) || std::ranges::any_of(posted_, has_some);
}

void SendQueue::finish(List& from, List::iterator work, Status status) {
  if (work->completion != nullptr) work->completion->finish(status, link_);
  work->memory = nullptr;
  spare_->splice(spare_->begin(), from, work);
  --size_;
}

}  // namespace sharp::verbs
