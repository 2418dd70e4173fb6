#include "prov/offload/introductions.hpp"

#include <rdma/fi_tagged.h>

#include "prov/abi.hpp"

namespace sharp::prov::offload {
namespace {

// The peer lane counts its tags up from 0, and would take years to reach it.
constexpr std::uint64_t kTag = std::uint64_t{1} << 46;

}  // namespace

void Introductions::meet(fi_addr_t address) {
  Meeting& meeting = meetings_[address];
  for (Half* half : {&meeting.send, &meeting.receive}) {
    if (half->stage == Stage::failed) half->stage = Stage::to_post;
  }
  unposted_.push_back(address);
}

void Introductions::progress() {
  std::erase_if(unposted_, [&](fi_addr_t address) {
    Meeting& meeting = meetings_[address];
    post(address, meeting.receive, meeting.name, false);
    post(address, meeting.send, own_name_, true);
    return meeting.receive.stage != Stage::to_post && meeting.send.stage != Stage::to_post;
  });
}

void Introductions::post(fi_addr_t address, Half& half, std::uint64_t& name, bool is_send) {
  if (half.stage != Stage::to_post) return;
  half.stage = Stage::posted;
  posted_.emplace(&half, &half);
  const iovec memory{&name, sizeof name};
  const fi_msg_tagged message{&memory, nullptr, 1, address, kTag, 0, &half, 0};
  const ssize_t result = (is_send ? fi_tsendmsg : fi_trecvmsg)(owner_, &message, FI_PEER_TRANSFER);
  if (result == 0) return;
  half.stage = result == -FI_EAGAIN ? Stage::to_post : Stage::failed;
  posted_.erase(&half);
}

bool Introductions::complete(void* context, Status status) {
  const auto found = posted_.find(context);
  if (found == posted_.end()) return false;
  found->second->stage = status == Status::ok ? Stage::done : Stage::failed;
  posted_.erase(found);
  return true;
}

std::optional<std::uint64_t> Introductions::name_at(fi_addr_t address) const {
  const Meeting& meeting = meetings_.at(address);
  if (meeting.send.stage == Stage::failed || meeting.receive.stage == Stage::failed) {
    throw Error(Status::unreachable, "the owner cannot reach its address {}", address);
  }
  return meeting.receive.stage == Stage::done ? std::optional(meeting.name) : std::nullopt;
}

}  // namespace sharp::prov::offload
