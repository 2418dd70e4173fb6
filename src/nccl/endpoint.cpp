#include "nccl/endpoint.hpp"

#include <rdma/fi_endpoint.h>

namespace sharp::nccl {

Endpoint::Endpoint(const Device& device)
    : client_(std::make_unique<client::Client>(device.options(FI_MSG | FI_TAGGED))),
      address_(Address::of(*client_)) {
  for (Slot& slot : inbox_) post(slot);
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

std::uint32_t Endpoint::add(Party& party) {
  parties_.emplace(++last_party_, &party);
  return last_party_;
}

void Endpoint::post(Slot& slot) const {
  slot.arrival.reset();
  const ssize_t result =
      fi_recv(get(), &slot.note, sizeof slot.note, nullptr, FI_ADDR_UNSPEC, slot.arrival.context());
  slot.is_posted = result != -FI_EAGAIN && client::check(result, "fi_recv") == 0;
}

void Endpoint::poll() {
  get();
  while (client::deliver_completion(*client_->cq) > 0) {
  }
  drains_.remove_if(
      [&](Drain& drain) { return drain.advance(get()) && parties_.erase(drain.receiver()) > 0; });
  for (;;) {
    Slot& slot = inbox_[next_slot_];
    if (!slot.is_posted) post(slot);
    if (!slot.arrival.is_done()) return;
    const Note note = slot.note;
    const bool is_whole = slot.arrival.size() == sizeof note;
    next_slot_ = (next_slot_ + 1) % inbox_.size();
    post(slot);
    // Its party may have closed.
    const auto party = parties_.find(note.to);
    if (is_whole && party != parties_.end()) party->second->on_note(note);
  }
}

}  // namespace sharp::nccl
