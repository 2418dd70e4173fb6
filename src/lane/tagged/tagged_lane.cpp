#include "lane/tagged/tagged_lane.hpp"

#include <new>
#include <utility>

namespace sharp {
namespace {

constexpr std::uint64_t kFrameTag = 0;
constexpr std::uint64_t kHandshake = UINT64_MAX;  // A transfer id that no receiver expects.

// Indices into ClearToSend::words.
constexpr std::size_t kId = 0;
constexpr std::size_t kIsFramed = 1;

// A Request has one kind of span for both directions.
MutableBytes for_sending(Bytes data) {
  return {const_cast<std::byte*>(data.data()), data.size()};  // NOLINT(*-const-cast)
}

}  // namespace

TaggedLane::TaggedLane(LaneKind kind, const TransferCosts& costs, std::uint64_t name,
                       std::uint32_t direct_receives)
    : Lane(kind, costs),
      name_(name),
      handshake_{name, kHandshake, {}},
      inbox_(sizeof(Frame) + costs.eager_limit, 2 * kPostedReceives + 2 * kMaxFramesOut),
      requests_(8 * std::size_t{kPostedReceives}),
      direct_receives_left_(direct_receives) {}

Link& TaggedLane::link_to(std::uint64_t name, std::uint64_t address) {
  TaggedLink& link = link_named(name);
  link.address_ = address;
  return link;
}

void TaggedLane::forget(std::uint64_t address) {
  for (auto& [name, link] : links_) {
    if (link.address_ != address) continue;
    link.address_.reset();
    link.is_proven_ = false;
  }
}

Status TaggedLane::TaggedLink::send(const Header& header, Bytes payload, SendHint /*hint*/,
                                    Completion& completion) {
  if (payload.size() > lane_->costs().eager_limit) return Status::exceeds_limit;
  return send_frame(0, header, payload, &completion);
}

Status TaggedLane::TaggedLink::send_frame(std::uint64_t transfer, const Header& header,
                                          Bytes payload, Completion* completion) {
  if (frames_out_ == kMaxFramesOut) return Status::again;
  const std::uint32_t slot = lane_->inbox_.take_slot();
  const MutableBytes frame = lane_->inbox_.memory(slot).first(sizeof(Frame) + payload.size());
  copy_bytes(frame.data(), bytes_of(Frame{lane_->name_, transfer, header}));
  copy_bytes(frame.data() + sizeof(Frame), payload);
  return lane_->post({Request::Kind::frame_out, slot, kFrameTag, frame, completion, this});
}

// The frame still comes through poll().
bool TaggedLane::TaggedLink::receive(Message& /*message*/) {
  if (is_awaited_ || !lane_->directs_frames() || lane_->awaited_ == kDirectReceives) return false;
  const std::uint32_t slot = lane_->inbox_.take_slot();
  is_awaited_ = lane_->post({Request::Kind::frame_in, slot, kFrameTag, lane_->inbox_.memory(slot),
                             nullptr, nullptr, this}) == Status::ok;
  lane_->awaited_ += is_awaited_ ? 1 : 0;
  return false;
}

Status TaggedLane::TaggedLink::expose(MutableBytes buffer, Completion& completion,
                                      ClearToSend& cts) {
  if (buffer.size() > lane_->costs().max_transfer) return Status::exceeds_limit;
  const std::uint64_t id = ++lane_->last_tag_;
  const bool is_direct =
      lane_->direct_receives_left_ > 0 && lane_->post({Request::Kind::data_in, 0, id, buffer,
                                                       &completion, nullptr, this}) == Status::ok;
  if (!is_direct) lane_->framed_.expect(*this, id, buffer, lane_->costs().eager_limit, completion);
  cts.words[kId] = id;
  cts.words[kIsFramed] = is_direct ? 0 : 1;
  return Status::ok;
}

Status TaggedLane::TaggedLink::put(const ClearToSend& cts, Bytes data, Completion& completion) {
  if (cts.words[kIsFramed] == 0) {
    return lane_->post(
        {Request::Kind::data_out, 0, cts.words[kId], for_sending(data), &completion, this});
  }
  lane_->framed_.queue(*this, cts.words[kId], data, completion);
  lane_->send_pieces();
  return Status::ok;
}

void TaggedLane::TaggedLink::decline(const ClearToSend& cts) {
  if (cts.words[kIsFramed] == 0) {
    lane_->post({Request::Kind::data_out, 0, cts.words[kId], {}, nullptr, this});
  } else {
    send_frame(cts.words[kId], {}, {}, nullptr);
  }
}

TransferPath TaggedLane::TaggedLink::path(const ClearToSend& cts) const {
  const std::uint64_t id = cts.words[kId];
  return {cts.words[kIsFramed] == 0 ? Tier::zcopy : Tier::bcopy, Kind::tagged,
          static_cast<std::uint32_t>(id), 0, id};
}

void TaggedLane::send_pieces() {
  framed_.send_pieces(costs().eager_limit, [](Link& to, std::uint64_t id, std::size_t offset,
                                              Bytes piece, Completion& completion) {
    return static_cast<TaggedLink&>(to).send_frame(id, {{offset}}, piece, &completion);
  });
}

Status TaggedLane::post(const Request& request) {
  using enum Request::Kind;
  Request& posted = requests_.take();

  posted = request;
  if (request.completion != nullptr) ++request.completion->pending;
  if (request.kind == frame_out) ++request.to->frames_out_;
  if (request.kind == data_in) --direct_receives_left_;
  try {
    const Status status = start(request, &posted);
    if (status != Status::ok) withdraw(posted);
    return status;
  } catch (...) {
    withdraw(posted);
    throw;
  }
}

void TaggedLane::withdraw(Request& posted) {
  using enum Request::Kind;
  const Request request = std::exchange(posted, {});
  requests_.give_back(posted);
  if (request.completion != nullptr) --request.completion->pending;
  if (request.kind == frame_out) --request.to->frames_out_;
  if (request.kind == data_in) ++direct_receives_left_;
  if (request.kind == frame_out || request.kind == frame_in) inbox_.free_slot(request.slot);
}

Status TaggedLane::start(const Request& request, void* context) {
  if (request.to != nullptr) return start_when_proven(request, context);
  return request.from != nullptr && request.from->address_
             ? start_receive_from(*request.from->address_, request.tag, request.memory, context)
             : start_receive(request.tag, request.memory, context);
}

Status TaggedLane::start_when_proven(const Request& request, void* context) {
  TaggedLink& link = *request.to;
  if (!link.address_) link.address_ = find_address(link.name_);
  if (!link.address_) return Status::unreachable;
  if (!link.is_proven_ && needs_handshake()) [[unlikely]] {
    return send_handshake(link);
  }
  return start_send(*link.address_, request.tag, request.memory, context);
}

// Returns the status for the send that has to wait for the handshake.
Status TaggedLane::send_handshake(TaggedLink& link) {
  if (link.is_in_handshake_) return Status::again;
  Request& posted = requests_.take();
  const Status status = start_handshake(*link.address_, kFrameTag, bytes_of(handshake_), &posted);
  if (status != Status::ok) {
    requests_.give_back(posted);
    return status;
  }
  posted = {.kind = Request::Kind::handshake, .to = &link};
  link.is_in_handshake_ = true;
  return Status::again;
}

void TaggedLane::complete(void* context, std::size_t length, Status status) noexcept {
  try {
    end_request(context, length, status);
  } catch (const std::bad_alloc&) {
    has_lost_message_ = true;
  }
}

void TaggedLane::end_request(void* context, std::size_t length, Status status) {
  auto& posted = *static_cast<Request*>(context);
  const Request request = std::exchange(posted, {});
  requests_.give_back(posted);

  if (request.completion != nullptr) {
    const bool declined = request.kind == Request::Kind::data_in && length != request.memory.size();
    request.completion->finish(status == Status::ok && declined ? Status::canceled : status,
                               request.to);
  }

  if (request.kind == Request::Kind::data_in) ++direct_receives_left_;
  if (request.kind == Request::Kind::handshake) {
    request.to->is_in_handshake_ = false;
    request.to->is_proven_ |= status == Status::ok;
  } else if (request.kind == Request::Kind::frame_out) {
    --request.to->frames_out_;
    request.to->is_proven_ &= status == Status::ok;  // If not, the next has a new connection.
    inbox_.free_slot(request.slot);
  } else if (request.kind == Request::Kind::frame_in) {
    --(request.from != nullptr ? awaited_ : posted_);
    if (request.from != nullptr) request.from->is_awaited_ = false;
    open_frame(request.slot, status == Status::ok ? length : 0);
  } else if (request.kind == Request::Kind::data_in && status == Status::canceled) {
    // The peer has the clear-to-send, so its data may still come. With no receive to match it, some
    // providers would keep it for ever, and others would stop reading that connection.
    if (!drain_) drain_ = allocate_storage(costs().max_transfer);
    post({Request::Kind::draining,
          0,
          request.tag,
          {drain_.get(), costs().max_transfer},
          nullptr,
          nullptr,
          request.from});
  }
}

void TaggedLane::open_frame(std::uint32_t slot, std::size_t length) {
  const Bytes memory = inbox_.memory(slot);
  if (length < sizeof(Frame) || length > memory.size()) {
    inbox_.free_slot(slot);
    return;
  }
  const auto frame = load<Frame>(memory.data());
  const Bytes payload = memory.first(length).subspan(sizeof(Frame));
  TaggedLink& from = link_named(frame.sender);
  from.is_proven_ = true;
  if (frame.transfer == 0) {
    inbox_.push(from, frame.header, payload, slot);
  } else {
    framed_.take_piece(from, frame.transfer, frame.header.words[0], payload);
    inbox_.free_slot(slot);
  }
}

void TaggedLane::post_receives() {
  for (; posted_ < kPostedReceives; ++posted_) {
    const std::uint32_t slot = inbox_.take_slot();
    if (post({Request::Kind::frame_in, slot, kFrameTag, inbox_.memory(slot), nullptr}) !=
        Status::ok) {
      return;  // The next poll tries again.
    }
  }
}

bool TaggedLane::poll(MessageSink& sink) {
  if (has_lost_message_) [[unlikely]] {
    has_lost_message_ = false;
    throw std::bad_alloc();
  }
  post_receives();
  if (framed_.has_pieces_to_send()) send_pieces();
  return inbox_.deliver_to(sink);
}

void TaggedLane::find_recipients(const Completion& completion,
                                 std::vector<const Link*>& links) const {
  framed_.find_recipients(completion, links);
  requests_.for_each([&](const Request& request) {
    if (request.completion == &completion && request.to != nullptr) links.push_back(request.to);
  });
}

void TaggedLane::cancel(Completion& completion) {
  framed_.cancel(completion);
  requests_.for_each([&](Request& request) {
    if (request.completion != &completion) return;
    if (request.kind == Request::Kind::frame_out) {
      request.completion = nullptr;  // It has its own copy of the data.
      completion.finish(Status::canceled);
    } else if (request.kind == Request::Kind::data_in) {
      cancel_receive(&request);
    }
  });
}

}  // namespace sharp
