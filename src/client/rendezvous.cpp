#include "client/rendezvous.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <span>
#include <stdexcept>
#include <utility>

namespace sharp::client {
namespace {

constexpr const char* kAnotherProgram = "the program at the rendezvous is another one";

template <class T>
Blob to_blob(std::span<const T> items) {
  const auto bytes = std::as_bytes(items);
  return {bytes.begin(), bytes.end()};
}

template <class T>
T from_blob(const Blob& blob) {
  T value{};
  if (blob.size() != sizeof value) throw std::runtime_error(kAnotherProgram);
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

// Rank 0 answers each rank with one message, in which each blob follows its size.
std::vector<Blob> Rendezvous::share(const Blob& mine) {
  Blob joined;
  if (rank_ == 0) {
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      const Blob blob = rank == 0 ? mine : receive(sockets_[rank], rank);
      const std::size_t size = blob.size();
      std::ranges::copy(to_blob<std::size_t>({&size, 1}), std::back_inserter(joined));
      std::ranges::copy(blob, std::back_inserter(joined));
    }
    for (std::size_t rank = 1; rank < ranks_; ++rank) sockets_[rank].send(joined);
  } else {
    sockets_[0].send(mine);
    joined = receive(sockets_[0], 0);
  }

  std::span<const std::byte> rest = joined;
  const auto take = [&](std::size_t size) {
    if (size > rest.size()) throw std::runtime_error(kAnotherProgram);
    return to_blob(std::exchange(rest, rest.subspan(size)).first(size));
  };
  std::vector<Blob> all(ranks_);
  for (Blob& blob : all) blob = take(from_blob<std::size_t>(take(sizeof(std::size_t))));
  return all;
}

std::vector<double> Rendezvous::share(double mine) {
  std::vector<double> all;
  for (const Blob& blob : share(to_blob<double>({&mine, 1}))) {
    all.push_back(from_blob<double>(blob));
  }
  return all;
}

}  // namespace sharp::client
