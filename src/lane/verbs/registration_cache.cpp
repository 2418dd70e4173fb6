#include "lane/verbs/registration_cache.hpp"

#include <algorithm>
#include <iterator>

namespace sharp::verbs {

Lease RegistrationCache::find(AddressRange range, Role role) {
  Index& index = index_of(role);
  const bool is_source = role == Role::source;
  const auto next = index.upper_bound({range.begin, is_source ? UINTPTR_MAX : range.end});
  if (next == index.begin()) return nullptr;
  const auto entry = std::prev(next)->second;
  const AddressRange known = entry->lease->range;
  if (is_source ? !known.contains(range) : known != range) return nullptr;

  entry->last_used = ++uses_;
  Entries& list = list_of(*entry);
  list.splice(list.end(), list, entry);
  return entry->lease;
}

void RegistrationCache::make_room(std::size_t watched_bytes) {
  while (watched_bytes_ + watched_bytes > capacity_) erase(watched_.front().lease);
  if (promised_.size() + watched_.size() < kMaxEntries) return;
  const auto age = [](const Entries& list) {
    return list.empty() ? UINT64_MAX : list.front().last_used;
  };
  erase((age(promised_) < age(watched_) ? promised_ : watched_).front().lease);
}

void RegistrationCache::insert(const Lease& lease, bool is_promised) {
  const AddressRange range = lease->range;
  if (lease->role == Role::source) {
    auto inside = sources_.lower_bound({range.begin, 0});
    while (inside != sources_.end() && inside->first.second <= range.end) inside = remove(inside);
  } else {
    longest_target_ = std::max(longest_target_, range.size());
  }
  // The entry joins its list only once the index has it, since that may throw.
  Entries added{{lease, is_promised, ++uses_}};
  index_of(lease->role).emplace(std::pair(range.begin, range.end), added.begin());
  Entries& list = list_of(added.front());
  list.splice(list.end(), added);
  if (!is_promised) watched_bytes_ += range.size();
}

void RegistrationCache::erase(const Lease& lease) {
  Index& index = index_of(lease->role);
  const auto place = index.find({lease->range.begin, lease->range.end});
  if (place != index.end() && place->second->lease == lease) remove(place);
}

void RegistrationCache::erase_overlapping(AddressRange range) {
  auto source = sources_.lower_bound({range.end, 0});
  while (source != sources_.begin() && std::prev(source)->first.second > range.begin) {
    source = remove(std::prev(source));
  }
  auto target = targets_.lower_bound({range.begin - std::min(range.begin, longest_target_), 0});
  while (target != targets_.end() && target->first.first < range.end) {
    target = target->first.second > range.begin ? remove(target) : std::next(target);
  }
}

RegistrationCache::Index::iterator RegistrationCache::remove(Index::iterator place) {
  const auto entry = place->second;
  if (!entry->is_promised) watched_bytes_ -= entry->lease->range.size();
  const auto next = index_of(entry->lease->role).erase(place);
  list_of(*entry).erase(entry);
  return next;
}

}  // namespace sharp::verbs
