#include "rendezvous.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>

namespace sharp::tools {
namespace {

template <class T>
Blob to_blob(std::span<const T> items) {
  const auto bytes = std::as_bytes(items);
  return {bytes.begin(), bytes.end()};
}

template <class T>
T from_blob(const Blob& blob) {
  T value{};
  if (blob.size() != sizeof value) {
    throw std::runtime_error("the program at the rendezvous is another one");
  }
  std::memcpy(&value, blob.data(), sizeof value);
  return value;
}

}  // namespace

Rendezvous::Rendezvous(const Meeting& meeting, const Socket& listener)
    : rank_(meeting.rank),
      ranks_(meeting.ranks),
      timeout_(std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(meeting.timeout))),
      sockets_(rank_ == 0 ? ranks_ : 1) {
  if (rank_ == 0) {
    admit(listener);
  } else {
    sockets_[0] = Socket::connect(meeting.address, deadline());
    sockets_[0].send(to_blob<std::size_t>({&rank_, 1}));
    if (rank_ == Meeting::kAnyRank) rank_ = from_blob<std::size_t>(receive(sockets_[0], 0));
  }
  const std::string host = (rank_ == 0 ? listener : sockets_[0]).local_host();
  if (host.starts_with("127.") || host == "::1") loopback_address_ = host;

  const std::string& summary = meeting.terms;
  const Blob mine = to_blob<char>(summary);
  const std::vector<Blob> all = share(mine);
  if (const auto other = std::ranges::find_if(all, [&](const Blob& b) { return b != mine; });
      other != all.end()) {
    throw std::runtime_error(fmt::format("rank {} was started with other options than: {}",
                                         other - all.begin(), summary));
  }
}

void Rendezvous::admit(const Socket& listener) {
  const Clock::time_point until = deadline();
  for (std::size_t present = 1; present < ranks_; ++present) {
    if (!listener.wait(until, {})) {
      const auto missing = std::find_if(sockets_.begin() + 1, sockets_.end(), std::logical_not());
      throw std::runtime_error(
          fmt::format("rank {} has not come to the rendezvous", missing - sockets_.begin()));
    }
    Socket socket = listener.accept();
    auto rank = from_blob<std::size_t>(socket.receive());
    if (rank == Meeting::kAnyRank) {
      rank = present;
      socket.send(to_blob<std::size_t>({&rank, 1}));
    }
    if (rank == 0 || rank >= ranks_ || sockets_[rank]) {
      throw std::runtime_error(fmt::format(
          "a process claims to be rank {}, which is taken or not one of {}", rank, ranks_));
    }
    sockets_[rank] = std::move(socket);
  }
}

Blob Rendezvous::receive(const Socket& from, std::size_t rank) const {
  if (!from.wait(deadline(), idle_)) {
    throw std::runtime_error(fmt::format("rank {} does not answer", rank));
  }
  return from.receive();
}

std::vector<Blob> Rendezvous::share(const Blob& mine) {
  std::vector<Blob> all(ranks_, mine);
  if (rank_ != 0) {
    sockets_[0].send(mine);
    for (Blob& blob : all) blob = receive(sockets_[0], 0);
    return all;
  }
  for (std::size_t rank = 1; rank < ranks_; ++rank) all[rank] = receive(sockets_[rank], rank);
  for (std::size_t rank = 1; rank < ranks_; ++rank) {
    for (const Blob& blob : all) sockets_[rank].send(blob);
  }
  return all;
}

std::vector<double> Rendezvous::share(double mine) {
  std::vector<double> all;
  for (const Blob& blob : share(to_blob<double>({&mine, 1}))) {
    all.push_back(from_blob<double>(blob));
  }
  return all;
}

}  // namespace sharp::tools
