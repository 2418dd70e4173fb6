// How communicators get their groups without a join: see Lineage.

#include "mpi/subgroups.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "mpi/interposer.hpp"
#include "mpi/ranks.hpp"

namespace sharp::mpi {
namespace {

using Ranks = std::vector<std::size_t>;

// Until it is set, MPI may be making communicators of its own as it starts, or have another ABI.
std::atomic<bool>& has_joined_any() {
  static constinit std::atomic<bool> has_joined = false;
  return has_joined;
}

// A PMPI tool may make communicators before MPI_Init returns to the interposer.
const Communicator& world_of(Communicators& all) {
  return all.find(library().world);
}

// The ranks in `whole` of the members of `part`, or nothing if any is not in it.
std::optional<Ranks> ranks_in(const Communicator& part, MPI_Comm whole) {
  std::vector<int> from(static_cast<std::size_t>(part.size));
  std::iota(from.begin(), from.end(), 0);
  const std::vector<int> to = translate_ranks(part.handle, from, whole);
  if (std::ranges::count(to, MPI_UNDEFINED) > 0) return std::nullopt;
  return Ranks(to.begin(), to.end());
}

// `within` has all the members of `part`, and knows where its own are.
std::shared_ptr<const Members> locate_members(const Communicator& part,
                                              const Communicator& within) {
  const Members& outer = *within.lineage.members;
  Ranks ranks = ranks_in(part, within.handle).value();  // NOLINT(*-optional-access)
  if (part.size == within.size && std::ranges::is_sorted(ranks)) return within.lineage.members;
  if (!outer.ranks.empty()) {
    for (std::size_t& rank : ranks) rank = outer.ranks[rank];
  }
  return std::make_shared<const Members>(Members{outer.joined, std::move(ranks)});
}

// Collective. It also gives the communicator a key, if it has none.
void gather_members(Communicator& communicator, const Communicator& world) {
  static constinit std::atomic<std::uint64_t> gathers = 0;
  struct Member {
    std::uint64_t world_rank;
    std::uint64_t serial;
  };
  const Member own{static_cast<std::uint64_t>(world.rank), ++gathers};
  std::vector<Member> all(static_cast<std::size_t>(communicator.size));
  auto members = std::make_shared<Members>(Members{world.group.hold(), Ranks(all.size())});
  MPI_Datatype byte = MPI_BYTE;
  const RecordedCall recorded("sharp's set-up", communicator.handle, CallClass::other);
  check(library().Allgather(&own, sizeof own, byte, all.data(), sizeof own, byte,
                            communicator.handle));
  std::ranges::transform(all, members->ranks.begin(), &Member::world_rank);

  Lineage& lineage = communicator.lineage;
  lineage.members = std::move(members);
  if (lineage.is_known()) return;
  lineage.key = Digest().add(0).add(all.front().world_rank).add(all.front().serial).value() | 1;
  lineage.is_in_world = true;
  communicator.device_memory = world.device_memory;
}

// Open MPI translates ranks by comparing each with all those of the other group.
bool is_slow_to_translate(const Communicator& part, const Communicator& world) {
  constexpr std::int64_t kMostComparisons = 1 << 20;
  return std::int64_t{part.size} * world.size > kMostComparisons;
}

std::uint64_t next_key_of_subset(Lineage& parent, int tag, const Members& members) {
  Digest digest;
  digest.add(static_cast<std::uint64_t>(tag));
  for (const std::size_t rank : members.ranks) digest.add(rank);
  // Threads may make such children of one parent at once, with different tags.
  static constinit std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto& counts = parent.children_by_subset;
  if (!counts) counts = std::make_unique<std::unordered_map<std::uint64_t, std::uint64_t>>();
  return parent.key_for(digest.add(++(*counts)[digest.value()]).value());
}

template <class Note>
int make_and_note(const MPI_Comm* child, const PassOn& pass_on, Note note) noexcept {
  const int code = pass_on();
  if (code != MPI_SUCCESS || !has_joined_any()) return code;
  auto& interposer = Interposer::existing();
  try {
    if (!interposer.has_finished()) note(interposer);
    return code;
  } catch (...) {
    return report_current(interposer.communicators().is_null(*child) ? library().world : *child);
  }
}

}  // namespace

void Interposer::ensure_group(Communicator& communicator, std::size_t bytes, bool may_wait) {
  if (may_wait || world_ != nullptr) set_up_if_new(communicator);
  if (communicator.state != Outcome::not_joined_yet) return;
  constexpr std::size_t kBytesPerCall = 4 * KiB;
  communicator.use += 1 + bytes / kBytesPerCall;
  if (communicator.use <= settings_.join_after) return;

  Lineage& lineage = communicator.lineage;
  if (!lineage.is_known()) {
    if (!may_wait) return;
    if (world_ == nullptr) {
      const RecordedCall recorded("sharp's join", communicator.handle, CallClass::other);
      return join_as_ancestor(communicator);
    }
    // A process of another job may lack the interposer. All members see that without communicating.
    if (!ranks_in(communicator, world_->handle)) {
      communicator.state = Outcome::other_job;
      return;
    }
    gather_members(communicator, *world_);
  } else if (!lineage.members && may_wait &&
             is_slow_to_translate(communicator, world_of(communicators_))) {
    gather_members(communicator, world_of(communicators_));
  } else if (!lineage.members) {
    lineage.members = locate_members(communicator, world_of(communicators_));
  }
  // If this throws, the call fails here and the other members wait. No rank falls back alone.
  if (!communicator.group.handle) open_subgroup(communicator, *lineage.members);
  communicator.state = Outcome::taken;
}

Group Interposer::duplicate_group(Communicator& communicator) {
  return endpoint_->make_subgroup(communicator.group.address(), {},
                                  communicator.lineage.next_key());
}

void Interposer::join_as_ancestor(Communicator& communicator) {
  join(communicator);
  if (communicator.state != Outcome::taken) return;
  const bool is_world = communicator.handle == library().world;
  Lineage& lineage = communicator.lineage;
  lineage.members = std::make_shared<const Members>(Members{communicator.group.hold()});
  lineage.key = 1;
  lineage.is_in_world = is_world;
  communicator.is_set_up = true;
  if (is_world) {
    lineage.is_from_birth = true;
    communicators_.attach_world();
  }
  has_joined_any() = true;
}

void Interposer::open_subgroup(Communicator& communicator, const Members& members) {
  communicator.group = endpoint_->make_subgroup(fi_mc_addr(members.joined.get()), members.ranks,
                                                communicator.lineage.key);
}

void Interposer::note_child(MPI_Comm parent_handle, MPI_Comm handle, std::optional<int> tag) {
  Communicator* parent = communicators_.find_existing(parent_handle);
  // With a tag, another thread may be giving the parent its key, sooner on some ranks than others.
  if (parent == nullptr || (tag && !parent->lineage.is_from_birth) || !parent->lineage.is_known()) {
    return;
  }
  const std::uint64_t key = tag ? 0 : parent->lineage.next_key();
  if (communicators_.is_null(handle)) return;

  Communicator child = parent->child(key);
  child.handle = handle;
  check(library().Comm_size(handle, &child.size));
  check(library().Comm_rank(handle, &child.rank));
  if (child.size == 1) return communicators_.adopt(examine(handle));
  Lineage& lineage = child.lineage;
  if (tag || !lineage.is_in_world) {
    lineage.members =
        locate_members(child, lineage.is_in_world ? world_of(communicators_) : *parent);
    if (tag) lineage.key = next_key_of_subset(parent->lineage, *tag, *lineage.members);
  }
  open_if_traced(child);
  communicators_.adopt(std::move(child));
}

// The trace then shows which process each member is, even one that never calls a collective. Other
// ranks may not be traced, so this changes nothing that the members must agree on.
void Interposer::open_if_traced(Communicator& communicator) {
  if (!settings_.is_traced || settings_.join_after > 0 || communicator.group.handle) return;
  const std::shared_ptr<const Members>& known = communicator.lineage.members;
  open_subgroup(communicator,
                *(known ? known : locate_members(communicator, world_of(communicators_))));
}

int make_child(MPI_Comm parent, const MPI_Comm* child, const PassOn& pass_on) noexcept {
  return make_and_note(child, pass_on, [&](Interposer& interposer) {
    interposer.note_child(parent, *child, std::nullopt);
  });
}

int make_child_of_subset(MPI_Comm parent, int tag, const MPI_Comm* child,
                         const PassOn& pass_on) noexcept {
  return make_and_note(child, pass_on,
                       [&](Interposer& interposer) { interposer.note_child(parent, *child, tag); });
}

int make_duplicate(MPI_Comm parent, const MPI_Comm* child, const PassOn& pass_on) noexcept {
  Communicators::Duplicating duplicating(parent);
  if (child == nullptr) return pass_on();
  return make_and_note(child, pass_on, [&](Interposer& interposer) {
    if (Communicator* duplicate = duplicating.finish(interposer.communicators(), *child)) {
      interposer.open_if_traced(*duplicate);
    }
  });
}

}  // namespace sharp::mpi
