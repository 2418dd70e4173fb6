#include "engine/wireup/join_inbox.hpp"

#include <algorithm>
#include <tuple>

#include "engine/proto/envelope.hpp"

namespace sharp {

bool JoinInbox::deliver(const Message& message) {
  const Bytes payload = message.payload();
  if (payload.size() <= sizeof(FragmentHeader)) return true;
  const auto header = load<FragmentHeader>(payload.data());
  const Bytes data = payload.subspan(sizeof header);
  if (bytes_ + weight(data.size()) > kMostBytes) return false;
  fragments_.emplace(
      Envelope::of(message).signature,
      Fragment{message.from, header.step, header.offset, {data.begin(), data.end()}});
  bytes_ += weight(data.size());
  return true;
}

// Taking them in order is what keeps one that comes twice from counting twice.
std::size_t JoinInbox::collect(std::uint64_t join, std::uint32_t step, const Link& from,
                               MutableBytes into, std::size_t at) {
  for (auto [entry, end] = fragments_.equal_range(join); entry != end;) {
    const Fragment& fragment = entry->second;
    if (fragment.step != step || fragment.from != &from || fragment.offset > at) {
      ++entry;
      continue;
    }
    const bool is_next =
        fragment.offset == at && fragment.data.size() == std::min(kFragment, into.size() - at);
    if (is_next) {
      copy_bytes(into.data() + at, fragment.data);
      at += fragment.data.size();
    }
    entry = erase(entry);
    if (is_next) std::tie(entry, end) = fragments_.equal_range(join);
  }
  return at;
}

void JoinInbox::discard(std::uint64_t join, std::uint32_t first_step) {
  for (auto [entry, end] = fragments_.equal_range(join); entry != end;) {
    entry = entry->second.step >= first_step ? erase(entry) : std::next(entry);
  }
}

JoinInbox::Fragments::iterator JoinInbox::erase(Fragments::iterator fragment) {
  bytes_ -= weight(fragment->second.data.size());
  return fragments_.erase(fragment);
}

}  // namespace sharp
