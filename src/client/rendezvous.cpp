#include "client/rendezvous.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <stdexcept>
#include <utility>

#include "base/interface_choice.hpp"

namespace sharp::client {

Rendezvous::Rendezvous(const RendezvousOptions& options, const Socket& listener)
    : rank_(options.rank),
      ranks_(options.ranks),
      timeout_(options.timeout),
      sockets_(rank_ == 0 ? ranks_ : 1) {
  if (rank_ == 0) {
    admit(listener);
  } else {
    sockets_[0] = Socket::connect(options.address, timeout_);
    sockets_[0].send(bytes_of(rank_));
    if (rank_ == RendezvousOptions::kAnyRank) {
      rank_ = from_blob<std::size_t>(receive(sockets_[0], 0));
    }
  }
  const std::string host = (rank_ == 0 ? listener : sockets_[0]).local_name().first;
  if (is_loopback(host)) loopback_address_ = host;
  // Rank 0 may listen on all its addresses, and ranks on its own host may come through loopback.
  for (const Socket& socket : sockets_) {
    if (!socket || !routed_address_.empty()) continue;
    if (const std::string end = socket.local_name().first; !is_loopback(end)) routed_address_ = end;
  }

  const Bytes own = std::as_bytes(std::span(options.shared_options));
  const std::vector<Blob> all = allgather(own);
  if (const auto other =
          std::ranges::find_if(all, [&](const Blob& b) { return !std::ranges::equal(b, own); });
      other != all.end()) {
    throw std::runtime_error(fmt::format("rank {} was started with other options than: {}",
                                         other - all.begin(), options.shared_options));
  }
}

void Rendezvous::admit(const Socket& listener) {
  Deadline deadline(timeout_);
  for (std::size_t present = 1; present < ranks_; ++present) {
    if (!listener.wait(deadline, idle_)) {
      const auto missing = std::find_if(sockets_.begin() + 1, sockets_.end(), std::logical_not());
      throw std::runtime_error(
          fmt::format("rank {} has not come to the rendezvous", missing - sockets_.begin()));
    }
    Socket socket = listener.accept();
    auto rank = from_blob<std::size_t>(socket.receive());
    if (rank == RendezvousOptions::kAnyRank) {
      rank = present;
      socket.send(bytes_of(rank));
    }
    if (rank == 0 || rank >= ranks_ || sockets_[rank]) {
      throw std::runtime_error(fmt::format(
          "a process claims to be rank {}, which is taken or not one of {}", rank, ranks_));
    }
    sockets_[rank] = std::move(socket);
  }
}

Blob Rendezvous::receive(const Socket& from, std::size_t rank) const {
  if (Deadline deadline(timeout_); !from.wait(deadline, idle_)) {
    throw std::runtime_error(fmt::format("rank {} does not answer", rank));
  }
  return from.receive();
}

// Rank 0 answers each rank with one message, in which each blob follows its size.
std::vector<Blob> Rendezvous::allgather(Bytes own) {
  Blob joined;
  if (rank_ == 0) {
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      const Blob blob = rank == 0 ? Blob(own.begin(), own.end()) : receive(sockets_[rank], rank);
      std::ranges::copy(bytes_of(blob.size()), std::back_inserter(joined));
      std::ranges::copy(blob, std::back_inserter(joined));
    }
    for (std::size_t rank = 1; rank < ranks_; ++rank) sockets_[rank].send(joined);
  } else {
    sockets_[0].send(own);
    joined = receive(sockets_[0], 0);
  }

  Bytes rest = joined;
  const auto take = [&](std::size_t size) {
    if (size > rest.size()) throw std::runtime_error(kAnotherProgram);
    const Bytes taken = std::exchange(rest, rest.subspan(size)).first(size);
    return Blob(taken.begin(), taken.end());
  };
  std::vector<Blob> all(ranks_);
  for (Blob& blob : all) blob = take(from_blob<std::size_t>(take(sizeof(std::size_t))));
  return all;
}

}  // namespace sharp::client
