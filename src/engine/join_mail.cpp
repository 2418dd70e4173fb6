#include "engine/join_mail.hpp"

#include <algorithm>
#include <tuple>

#include "engine/envelope.hpp"

namespace sharp {

bool JoinMail::deliver(const Message& message) {
  const Bytes payload = message.payload();
  if (payload.size() <= sizeof(FragmentHeader)) return true;
  const auto header = load<FragmentHeader>(payload.data());
  const Bytes data = payload.subspan(sizeof header);
  if (bytes_ + weight(data.size()) > kMostBytes) return false;
  letters_.emplace(Envelope::of(message).signature,
                   Letter{message.from, header.step, header.offset, {data.begin(), data.end()}});
  bytes_ += weight(data.size());
  return true;
}

// Taking them in order is what keeps one that comes twice from counting twice.
std::size_t JoinMail::collect(std::uint64_t join, std::uint32_t step, const Link& from,
                              MutableBytes into, std::size_t at) {
  for (auto [entry, end] = letters_.equal_range(join); entry != end;) {
    const Letter& letter = entry->second;
    if (letter.step != step || letter.from != &from || letter.offset > at) {
      ++entry;
      continue;
    }
    const bool is_next =
        letter.offset == at && letter.data.size() == std::min(kFragment, into.size() - at);
    if (is_next) {
      copy_bytes(into.data() + at, letter.data);
      at += letter.data.size();
    }
    entry = erase(entry);
    if (is_next) std::tie(entry, end) = letters_.equal_range(join);
  }
  return at;
}

void JoinMail::discard(std::uint64_t join, std::uint32_t first_step) {
  for (auto [entry, end] = letters_.equal_range(join); entry != end;) {
    entry = entry->second.step >= first_step ? erase(entry) : std::next(entry);
  }
}

JoinMail::Letters::iterator JoinMail::erase(Letters::iterator letter) {
  bytes_ -= weight(letter->second.data.size());
  return letters_.erase(letter);
}

}  // namespace sharp
