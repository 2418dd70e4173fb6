#include "lane/verbs/exposures.hpp"

#include <algorithm>
#include <utility>

#include "base/copy.hpp"

namespace sharp::verbs {

Target Exposures::add(const Link& from, MutableBytes buffer, Completion& completion) {
  Lease memory = registry_->in_place(buffer, Role::target);
  if (!memory) memory = registry_->staging(buffer.size(), Role::target);

  Target target{++last_id_, static_cast<std::uint32_t>(buffer.size()), memory->range.begin, {}};
  std::ranges::transform(memory->mrs, target.rkeys.begin(),
                         [](const Owned<ibv_mr>& mr) { return mr ? mr->rkey : 0; });
  open_.push_back({target.id, &from, buffer, buffer.size(), std::move(memory), &completion});
  ++completion.pending;
  return target;
}

void Exposures::count(const Link& from, std::uint32_t id, std::size_t size) {
  Exposure* exposure = find(from, id);
  if (exposure == nullptr) return;
  if (size > exposure->missing) {
    finish(*exposure, Status::io_error);
  } else if ((exposure->missing -= size) == 0) {
    finish(*exposure, Status::ok);
  }
}

void Exposures::decline(const Link& from, std::uint32_t id) {
  if (Exposure* exposure = find(from, id)) finish(*exposure, Status::canceled);
}

bool Exposures::cancel(const Completion& completion) {
  const std::size_t before = open_.size();
  for (std::size_t i = open_.size(); i-- > 0;) {
    if (open_[i].completion == &completion) finish(open_[i], Status::canceled);
  }
  return open_.size() < before;
}

bool Exposures::expects(const Link& from) const {
  return std::ranges::count(open_, &from, &Exposure::from) > 0;
}

Exposures::Exposure* Exposures::find(const Link& from, std::uint32_t id) {
  const auto found = std::ranges::find(open_, id, &Exposure::id);
  return found != open_.end() && found->from == &from ? &*found : nullptr;
}

void Exposures::finish(Exposure& exposure, Status status) {
  if (status != Status::ok) {
    registry_->revoke(exposure.memory);  // The peer has the clear-to-send, and may yet write.
  } else if (exposure.memory->pages) {
    copy_payload(exposure.buffer.data(),
                 bytes_in(exposure.memory->pages).first(exposure.buffer.size()));
    counters_->copied_bytes += exposure.buffer.size();
  }
  exposure.completion->finish(status);
  std::swap(exposure, open_.back());
  open_.pop_back();
}

}  // namespace sharp::verbs
