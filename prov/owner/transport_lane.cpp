#include "prov/owner/transport_lane.hpp"

#include <array>
#include <span>

#include "base/raised_flag.hpp"
#include "lane/costs.hpp"
#include "prov/errors.hpp"

namespace sharp::prov {
namespace {

Status status_of_transfer(int code) {
  switch (code) {
    case 0: return Status::ok;
    case FI_EAGAIN: return Status::again;
    case FI_ENOMEM: return Status::no_memory;
    default: return status_of_code(code);
  }
}

}  // namespace

TransportLane::TransportLane(const sharp_owner& owner, std::uint64_t name, const LinkSpeed& speed)
    : TaggedLane(LaneKind::peer, kPeerCosts, name, kDirectReceives), owner_(&owner) {
  set_speed(speed);
}

// A callback that the owner's progress runs may close a group, and so send. That has to wait.
Status TransportLane::start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) {
  if (is_in_owner_) return Status::again;
  const RaisedFlag calling(is_in_owner_);
  const int result = owner_->send(owner_->context, to, tag, data.data(), data.size(), context);
  if (result != SHARP_SENT) return status_of_transfer(-result);
  complete(context, 0, Status::ok);
  return Status::ok;
}

Status TransportLane::start_receive_from(std::uint64_t from, std::uint64_t tag, MutableBytes buffer,
                                         void* context) {
  if (is_in_owner_) return Status::again;
  const RaisedFlag calling(is_in_owner_);
  return status_of_transfer(
      -owner_->receive(owner_->context, from, tag, buffer.data(), buffer.size(), context));
}

void TransportLane::cancel_receive(void* context) {
  const RaisedFlag calling(is_in_owner_);
  owner_->cancel(owner_->context, context);
}

void TransportLane::abort(std::uint64_t address, Loss loss) {
  const RaisedFlag calling(is_in_owner_);
  if (owner_->lose != nullptr) owner_->lose(owner_->context, address, loss == Loss::host ? 1 : 0);
}

bool TransportLane::poll_owner(std::uint64_t flags) {
  std::array<sharp_transfer_end, 64> ends;
  const std::size_t count = [&] {
    const RaisedFlag calling(is_in_owner_);
    return owner_->poll(owner_->context, flags, ends.data(), ends.size());
  }();
  for (const sharp_transfer_end& end : std::span(ends).first(count)) {
    complete(end.transfer, end.size, status_of_transfer(end.err));
  }
  return count > 0;
}

}  // namespace sharp::prov
