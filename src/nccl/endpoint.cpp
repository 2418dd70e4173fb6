#include "nccl/endpoint.hpp"

#include <rdma/fi_endpoint.h>

namespace sharp::nccl {

Endpoint::Endpoint(const Device& device)
    : client_(std::make_unique<client::Client>(device.options(FI_MSG | FI_TAGGED))),
      address_(Address::of(*client_)) {
  for (Slot& slot : control_slots_) post(slot);
}

Endpoint::~Endpoint() {
  if (has_halted_) std::ignore = client_.release();
}

fid_ep* Endpoint::get() const {
  if (has_halted_) {
    throw Failure(Result::remote_error,
                  "the endpoint has stopped, since one of its connections was given up in the "
                  "middle of a message that never ended");
  }
  return client_->ep.get();
}

fi_addr_t Endpoint::resolve(const Address& remote) {
  require(remote.size == address_.size, "the other side has another kind of address");
  return client_->resolve(remote.name());
}

std::uint32_t Endpoint::add(ControlHandler& handler) {
  handlers_.emplace(++last_id_, &handler);
  return last_id_;
}

void Endpoint::post(Slot& slot) const {
  slot.completion.reset();
  const ssize_t result = fi_recv(get(), &slot.control, sizeof slot.control, nullptr, FI_ADDR_UNSPEC,
                                 slot.completion.context());
  slot.is_posted = result != -FI_EAGAIN && client::check(result, "fi_recv") == 0;
}

void Endpoint::poll() {
  get();
  while (client::deliver_completion(*client_->cq) > 0) {
  }
  drains_.remove_if(
      [&](Drain& drain) { return drain.advance(get()) && handlers_.erase(drain.receiver()) > 0; });
  for (;;) {
    Slot& slot = control_slots_[next_slot_];
    if (!slot.is_posted) post(slot);
    if (!slot.completion.is_done()) return;
    const ControlMessage control = slot.control;
    const bool is_whole = slot.completion.size() == sizeof control;
    next_slot_ = (next_slot_ + 1) % control_slots_.size();
    post(slot);
    // The handler may have closed.
    const auto handler = handlers_.find(control.to);
    if (is_whole && handler != handlers_.end()) handler->second->on_control(control);
  }
}

}  // namespace sharp::nccl
