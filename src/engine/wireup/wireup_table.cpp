#include "engine/wireup/wireup_table.hpp"

#include <algorithm>
#include <utility>

namespace sharp {
namespace {

Bytes find_in(Bytes fields, WireupTag tag) {
  while (fields.size() >= 2 && static_cast<WireupTag>(fields[0]) != WireupTag::end) {
    const Bytes value =
        fields.subspan(2, std::min(fields.size() - 2, std::to_integer<std::size_t>(fields[1])));
    if (static_cast<WireupTag>(fields[0]) == tag) return value;
    fields = fields.subspan(2 + value.size());
  }
  return {};
}

}  // namespace

void WireupTable::add(WireupTag tag, Bytes value) {
  std::vector field{static_cast<std::byte>(tag), static_cast<std::byte>(value.size())};
  field.insert(field.end(), value.begin(), value.end());
  WireupHead& head = heads_.front();
  if (head_used_ + field.size() <= head.fields.size()) {
    copy_bytes(&head.fields[std::exchange(head_used_, head_used_ + field.size())], field);
  } else {
    tails_.insert(tails_.end(), field.begin(), field.end());
    head.tail_size = static_cast<std::uint16_t>(tails_.size());
  }
}

bool WireupTable::is_of_one_release() const {
  return std::ranges::count(heads_, WireupHead::kWireVersion, &WireupHead::wire_version) == size();
}

MutableBytes WireupTable::tails() {
  if (!is_of_one_release()) return {};
  const std::size_t stride = std::ranges::max(heads_, {}, &WireupHead::tail_size).tail_size;
  tails_.resize(stride * size());
  tail_stride_ = stride;
  return tails_;
}

Bytes WireupTable::find(Rank rank, WireupTag tag) const {
  const WireupHead& head = (*this)[rank];
  if (head.wire_version != WireupHead::kWireVersion) return {};
  const Bytes value = find_in(head.fields, tag);
  if (!value.empty()) return value;
  return find_in(Bytes(tails_).subspan(position(rank) * tail_stride_, tail_stride_), tag);
}

}  // namespace sharp
