#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>

#include "lane/lane.hpp"
#include "lane/verbs/connection.hpp"

namespace sharp::verbs {

// A ClearToSend, as this lane fills it in.
struct Target {
  std::uint32_t id;
  std::uint32_t size;
  std::uint64_t address;
  std::array<std::uint32_t, kMaxRails> rkeys;
};

// One request. Each makes exactly one completion at the receiver, which is what the ends count.
struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;  // SEND_WITH_IMM declines a clear-to-send.
  Lease memory{};
  Bytes data{};
  Target target{};                   // With the address of this piece.
  std::size_t stripe = 0;            // Which of the connection's rails, in rotation.
  Completion* completion = nullptr;  // Null if nobody is waiting.

  // Where it was posted.
  std::uint64_t half = 0;
  std::size_t rail = 0;
  std::uint64_t index = 0;
};

// The requests for one peer, which outlive the connections that carry them:
//
//   waiting ──post──> posted ──acknowledged──> done
//      ^                 │ the connection closes
//      └──not received── in doubt ──received──> done
//
// So each is carried out exactly once. A write that ran twice could land after its buffer had been
// reduced and handed back.
class SendQueue {
 public:
  using List = std::list<Work>;

  // Nodes move to and from `spare`, so the steady state does not allocate.
  SendQueue(const Link& link, List& spare) : link_(&link), spare_(&spare) {}

  void add(Work work);
  std::size_t size() const { return size_; }
  bool has_waiting() const { return !waiting_.empty(); }
  bool has_posted() const { return size_ > waiting_.size() + in_doubt_.size(); }

  // Posts what there is room for. Returns 0 or an errno value.
  int post(const Connection& connection, std::uint64_t half);
  void acknowledge(std::size_t rail, std::uint64_t index);
  // The request has met an error that it would meet again.
  void reject(std::size_t rail, std::uint64_t index);

  // Moves the posted requests to "in doubt", once their connection has closed and drained.
  void doubt_posted();
  // The peer says what it has received from `half`.
  void settle(std::uint64_t half, const RailCounts& received);
  // These two need the device to have none of the requests concerned.
  void fail_all(Status status);
  void cancel(const Completion& completion);
  bool is_writing_for(const Completion& completion) const;
  bool has_work_for(const Completion& completion) const;

 private:
  void finish(List& from, List::iterator work, Status status);

  const Link* link_;
  List* spare_;
  List waiting_;
  std::array<List, kMaxRails> posted_;
  List in_doubt_;
  RailCounts next_index_{};
  std::size_t size_ = 0;
};

}  // namespace sharp::verbs
