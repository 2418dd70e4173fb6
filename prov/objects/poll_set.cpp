#include "prov/objects/poll_set.hpp"

#include <algorithm>

#include "prov/entry.hpp"
#include "prov/objects/cntr.hpp"
#include "prov/objects/cq.hpp"

namespace sharp::prov {

PollSet::PollSet(Domain& domain) : domain_(domain) {
  static constinit fi_ops_poll table{sizeof table, Method<&PollSet::poll>::call,
                                     Method<&PollSet::add>::call, Method<&PollSet::remove>::call};
  fid = {FI_CLASS_POLL, nullptr, fid_ops<PollSet>()};
  ops = &table;
}

int PollSet::add(::fid* member, std::uint64_t /*flags*/) {
  if (!is_a<CompletionQueue>(member) && !is_a<Counter>(member)) {
    refuse(FI_EINVAL, "fi_poll_add: it takes a CQ or a counter of this provider");
  }
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(members_, member) == 0) members_.push_back(member);
  return 0;
}

int PollSet::remove(::fid* member, std::uint64_t /*flags*/) {
  const std::scoped_lock lock(mutex_);
  std::erase(members_, member);
  return 0;
}

int PollSet::poll(void** contexts, int count) {
  if (count > 0) require_argument(contexts, "fi_poll", "context");
  const std::scoped_lock lock(mutex_);
  int found = 0;
  for (::fid* member : members_) {
    if (found >= count) break;
    const bool has_news = is_a<Counter>(member)
                              ? object_of<Counter>(member).has_changed()
                              : object_of<CompletionQueue>(member).read(nullptr, 0) != -FI_EAGAIN;
    if (has_news) contexts[found++] = member->context;
  }
  return found;
}

}  // namespace sharp::prov
