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
//
// A short message on a working connection takes a shortcut: it is posted inline, and only noted in
// a small ring. It becomes a Work only if the connection closes before it is acknowledged.
class SendQueue {
 public:
  using List = std::list<Work>;

  // What the queues of one lane share.
  struct Shared {
    List spare;  // Nodes move to and from here, so the steady state does not allocate.
    std::size_t requests = kSharedRequests;  // What is left of them.
  };

  SendQueue(const Link& link, Shared& shared) : link_(&link), shared_(&shared) {}

  void add(Work work);
  std::size_t size() const { return waiting_.size() + posted_count_ + in_doubt_.size(); }
  bool has_waiting() const { return !waiting_.empty(); }
  bool has_posted() const { return posted_count_ > 0; }
  bool has_in_doubt() const { return !in_doubt_.empty(); }

  // Lets send_inline() use an established connection, until doubt_posted().
  void open_inline(const Connection& connection, const Rails& rails);
  // Returns false if the message has to be added instead.
  bool send_inline(const Header& header, Bytes payload, Completion& completion);

  // Posts what there is room for. Returns 0 or an errno value.
  int post(const Connection& connection, std::uint64_t half);
  void acknowledge(std::size_t rail, std::uint64_t index);
  // The request has met an error that it would meet again.
  void reject(std::size_t rail, std::uint64_t index);

  // Moves the posted requests to "in doubt", once their connection has closed and drained.
  void doubt_posted(std::uint64_t half, Registry& registry);
  // The peer says what it has received from `half`.
  void settle(std::uint64_t half, const RailCounts& received);
  // These two need the device to have none of the requests concerned.
  void fail_all(Status status);
  void cancel(const Completion& completion);
  bool is_writing_for(const Completion& completion) const;
  bool has_work_for(const Completion& completion) const;

 private:
  static constexpr std::uint32_t kInlineDepth = 4;
  static constexpr std::size_t kListDepth = kSendDepth - kInlineDepth;

  struct InlineSend {
    std::array<std::byte, sizeof(Header) + kShortLimit> frame;
    std::size_t size;
    std::uint64_t index;
    Completion* completion;  // Null if nobody is waiting.
  };

  bool has_allowance() const { return posted_count_ == 0 || shared_->requests > 0; }
  void count_posted() {
    if (posted_count_++ > 0) --shared_->requests;
  }
  void count_unposted() {
    if (--posted_count_ > 0) ++shared_->requests;
  }
  void acknowledge_listed(List& posted, std::uint64_t index);
  void doubt(const InlineSend& send, std::uint64_t half, Registry& registry);
  void append(List& to, Work work);
  void finish(List& from, List::iterator work, Status status);

  const Link* link_;
  Shared* shared_;
  List waiting_;
  std::array<List, kMaxRails> posted_;
  List in_doubt_;
  RailCounts next_index_{};
  std::size_t posted_count_ = 0;  // In the lists and in the ring.

  Verbs* verbs_ = nullptr;
  ibv_qp* inline_queue_pair_ = nullptr;
  std::size_t inline_rail_ = 0;
  std::uint32_t ring_head_ = 0;
  std::uint32_t ring_tail_ = 0;
  std::array<InlineSend, kInlineDepth> ring_{};
};

}  // namespace sharp::verbs
