#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "base/pool.hpp"
#include "lane/inbox.hpp"
#include "lane/lane.hpp"
#include "lane/tagged/framed_transfers.hpp"

namespace sharp {

// A lane over any transport of tagged messages, which a subclass supplies.
//
//   tag 0        a Frame and its payload, into one of the receives that are always posted
//   tag 1, 2...  the data for one exposed buffer, straight into it; its clear-to-send has the tag
//
// An exposed buffer that gets no receive of its own is filled from frames instead.
//
// Some transports may drop a connection just after making it, and silently lose what was sent on
// it. There a link sends only handshakes, which can be repeated, until one is known to have been
// delivered or a frame has come the other way.
class TaggedLane : public Lane {
 public:
  // How many of the transport's receives this lane cannot do without.
  static constexpr std::uint32_t kPostedReceives = 32;
  // Groups that wait for a late member hold their receives, and must not use up the rest.
  static constexpr std::uint32_t kDirectReceives = 128;

  // Names the sender itself, because its first message may come before its address is known here.
  struct Frame {
    std::uint64_t sender;
    std::uint64_t transfer;  // Zero for a message. Otherwise `header` is this piece's offset.
    Header header;
  };

  // Up to `direct_receives` exposed buffers at a time get a receive of their own.
  TaggedLane(LaneKind kind, const TransferCosts& costs, std::uint64_t name,
             std::uint32_t direct_receives);

  bool poll(MessageSink& sink) override;
  void cancel(Completion& completion) override;
  void find_recipients(const Completion& completion,
                       std::vector<const Link*>& links) const override;

  // The transport calls this when the transfer that was started with `context` has ended.
  void complete(void* context, std::size_t length, Status status) noexcept;
  // The address no longer names the endpoint that it did.
  void forget(std::uint64_t address);

 protected:
  Link& link_to(std::uint64_t name, std::uint64_t address);

  // Only start_send may call complete() before it returns, and only for its own transfer.
  virtual Status start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) = 0;
  virtual Status start_receive(std::uint64_t tag, MutableBytes buffer, void* context) = 0;
  // For an exposed buffer, or for an awaited frame, whose sender is known.
  virtual Status start_receive_from(std::uint64_t /*from*/, std::uint64_t tag, MutableBytes buffer,
                                    void* context) {
    return start_receive(tag, buffer, context);
  }
  virtual void cancel_receive(void* context) = 0;
  // Whether a link that is waited on gets a receive of its own for its next frame. That is for a
  // transport which is slow to take a message from just anyone.
  virtual bool directs_frames() const { return false; }
  virtual bool needs_handshake() const { return false; }
  // A send that succeeds only once it has been delivered.
  virtual Status start_handshake(std::uint64_t /*to*/, std::uint64_t /*tag*/, Bytes /*data*/,
                                 void* /*context*/) {
    return Status::unsupported;
  }
  virtual void abort(std::uint64_t /*address*/, Loss /*loss*/) {}
  // For an endpoint that has written to this one, and that no join here has named.
  virtual std::optional<std::uint64_t> find_address(std::uint64_t /*name*/) { return std::nullopt; }

 private:
  // Some providers queue without limit. This limit is for each link, so that a peer which is not
  // polling blocks no other.
  static constexpr std::uint32_t kMaxFramesOut = 64;

  class TaggedLink final : public Link {
   public:
    TaggedLink(TaggedLane& lane, std::uint64_t name)
        : Link(lane.kind()), lane_(&lane), name_(name) {}

    Status send(const Header& header, Bytes payload, SendHint hint,
                Completion& completion) override;
    bool receive(Message& message) override;
    Status expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) override;
    Status put(const ClearToSend& cts, Bytes data, Completion& completion) override;
    void decline(const ClearToSend& cts) override;
    TransferPath path(const ClearToSend& cts) const override;
    void abort(Loss loss) override {
      is_proven_ = false;
      if (address_) lane_->abort(*address_, loss);
    }

   private:
    friend class TaggedLane;

    Status send_frame(std::uint64_t transfer, const Header& header, Bytes payload,
                      Completion* completion);

    TaggedLane* lane_;
    std::uint64_t name_;
    std::optional<std::uint64_t> address_;
    std::uint32_t frames_out_ = 0;
    bool is_proven_ = false;  // Its connection has carried a frame.
    bool is_in_handshake_ = false;
    bool is_awaited_ = false;  // It has a receive of its own for a frame.
  };

  // One transfer that the transport has.
  struct Request {
    enum class Kind : std::uint8_t {
      unused,
      handshake,
      frame_out,
      frame_in,
      data_out,
      data_in,
      draining
    };

    Kind kind = Kind::unused;
    std::uint32_t slot = 0;  // Of a frame.
    std::uint64_t tag = 0;
    MutableBytes memory{};
    Completion* completion = nullptr;  // Null if nobody is waiting.
    TaggedLink* to = nullptr;          // Null for a receive.
    TaggedLink* from = nullptr;        // Null unless it is a receive whose sender is known.
  };

  // Hands a transfer to the transport. Takes over the slot of a frame, whatever the outcome.
  Status post(const Request& request);
  // Undoes post() for a transfer that the transport has not taken.
  void withdraw(Request& posted);
  Status start(const Request& request, void* context);
  Status start_when_proven(const Request& request, void* context);
  Status send_handshake(TaggedLink& link);
  void end_request(void* context, std::size_t length, Status status);
  void post_receives();
  void send_pieces();
  void open_frame(std::uint32_t slot, std::size_t length);
  TaggedLink& link_named(std::uint64_t name) {
    return links_.try_emplace(name, *this, name).first->second;
  }

  std::uint64_t name_;
  Frame handshake_;
  std::unordered_map<std::uint64_t, TaggedLink> links_;
  Inbox inbox_;
  Pool<Request> requests_;
  FramedTransfers framed_;
  Storage drain_;  // Receives the data that comes for canceled transfers.
  std::uint32_t posted_ = 0;
  std::uint32_t awaited_ = 0;  // Links that are `is_awaited_`.
  std::uint32_t direct_receives_left_;
  std::uint64_t last_tag_ = 0;
  bool has_lost_message_ = false;
};

}  // namespace sharp
