#include "client/api/communicator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace sharp::client {
namespace {

// Keeps the keys of channels apart from the caller's.
constexpr std::uint64_t kChannelBit = std::uint64_t{1} << 63;

}  // namespace

Communicator Communicator::make_subgroup(std::span<const std::size_t> ranks,
                                         std::uint64_t key) const {
  const auto own = static_cast<std::size_t>(std::ranges::find(ranks, rank_) - ranks.begin());
  return {*ep_, open_subgroup(ranks, key & ~kChannelBit), own, ranks.size()};
}

fi_addr_t Communicator::channel(std::size_t sender, std::size_t receiver, std::int64_t tag) {
  Open<fid_mc>& channel = channels_[{sender, receiver, tag}];
  if (!channel) {
    channel =
        open_subgroup(std::array{receiver, sender}, static_cast<std::uint64_t>(tag) | kChannelBit);
  }
  return fi_mc_addr(channel.get());
}

std::size_t Communicator::check_peer(std::int64_t peer) const {
  const auto rank = static_cast<std::size_t>(peer);
  if (rank >= size_) {
    throw Error(FI_EINVAL, fmt::format("a group of {} has no rank {}", size_, peer));
  }
  if (rank == rank_) throw Error(FI_EINVAL, "a rank cannot send a message to itself");
  return rank;
}

Open<fid_mc> Communicator::open_subgroup(std::span<const std::size_t> ranks,
                                         std::uint64_t key) const {
  return open<fid_mc>("cannot make a subgroup", [&](auto out) {
    return extension_of(*ep_)->subgroup(ep_, address(), ranks.data(), ranks.size(), key, out);
  });
}

}  // namespace sharp::client
