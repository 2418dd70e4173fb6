#include "prov/offload/address_exchange.hpp"

#include <rdma/fi_tagged.h>

#include "prov/abi.hpp"

namespace sharp::prov::offload {
namespace {

// The peer lane counts its tags up from 0, and would take years to reach it.
constexpr std::uint64_t kTag = std::uint64_t{1} << 46;

}  // namespace

void AddressExchange::start(fi_addr_t address) {
  Peer& peer = peers_[address];
  for (Message* transfer : {&peer.send, &peer.receive}) {
    if (transfer->stage == Stage::failed) transfer->stage = Stage::to_post;
  }
  unposted_.push_back(address);
}

void AddressExchange::progress() {
  std::erase_if(unposted_, [&](fi_addr_t address) {
    Peer& peer = peers_[address];
    post(address, peer.receive, peer.name, false);
    post(address, peer.send, own_name_, true);
    return peer.receive.stage != Stage::to_post && peer.send.stage != Stage::to_post;
  });
}

void AddressExchange::post(fi_addr_t address, Message& transfer, std::uint64_t& name,
                           bool is_send) {
  if (transfer.stage != Stage::to_post) return;
  transfer.stage = Stage::posted;
  posted_.emplace(&transfer, &transfer);
  const iovec memory{&name, sizeof name};
  const fi_msg_tagged message{&memory, nullptr, 1, address, kTag, 0, &transfer, 0};
  const ssize_t result = (is_send ? fi_tsendmsg : fi_trecvmsg)(owner_, &message, FI_PEER_TRANSFER);
  if (result == 0) return;
  transfer.stage = result == -FI_EAGAIN ? Stage::to_post : Stage::failed;
  posted_.erase(&transfer);
}

bool AddressExchange::complete(void* context, Status status) {
  const auto found = posted_.find(context);
  if (found == posted_.end()) return false;
  found->second->stage = status == Status::ok ? Stage::done : Stage::failed;
  posted_.erase(found);
  return true;
}

std::optional<std::uint64_t> AddressExchange::name_at(fi_addr_t address) const {
  const Peer& peer = peers_.at(address);
  if (peer.send.stage == Stage::failed || peer.receive.stage == Stage::failed) {
    throw Error(Status::unreachable, "the owner cannot reach its address {}", address);
  }
  return peer.receive.stage == Stage::done ? std::optional(peer.name) : std::nullopt;
}

}  // namespace sharp::prov::offload
