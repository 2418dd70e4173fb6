#include "mpi/awaited.hpp"

#include <new>
#include <utility>

namespace sharp::mpi {
namespace {

std::uint8_t flags_of(const Awaited& awaited) {
  unsigned flags = 0;
  if (awaited.kind == Awaited::Kind::send) flags |= SHARP_MPI_SENDS;
  if (awaited.kind == Awaited::Kind::receive) {
    flags |= SHARP_MPI_RECEIVES;
    if (awaited.members) flags |= SHARP_MPI_ANY_SOURCE;
  }
  const bool is_known = awaited.members ? !awaited.members->has_stranger
                                        : awaited.peer != SHARP_TRACE_NO_RANK ||
                                              awaited.kind == Awaited::Kind::nothing;
  if (!is_known) flags |= SHARP_MPI_UNKNOWN_PEERS;
  return static_cast<std::uint8_t>(flags);
}

void merge_peers(std::span<const Awaited> awaited, std::uint32_t& peer, std::string& peers) {
  std::vector<std::uint32_t> ranks;
  const JobMembers* latest = nullptr;
  for (const Awaited& each : awaited) {
    if (each.peer != SHARP_TRACE_NO_RANK && (ranks.empty() || ranks.back() != each.peer)) {
      ranks.push_back(each.peer);
    } else if (each.members && std::exchange(latest, each.members.get()) != each.members.get()) {
      ranks.insert(ranks.end(), latest->ranks.begin(), latest->ranks.end());
    }
  }
  if (ranks.size() == 1) {
    peer = ranks.front();
  } else {
    peers = list_ranks(std::move(ranks));
  }
}

}  // namespace

Awaited Outstanding::transfer(Awaited::Kind kind, std::uint64_t bytes, int rank, int tag,
                              MPI_Comm comm) noexcept {
  if (rank == MPI_PROC_NULL) return {Awaited::Kind::nothing};
  Awaited awaited{.kind = kind, .tag = tag >= 0 ? tag : SHARP_TRACE_NO_TAG, .bytes = bytes};
  try {
    JobRanks::Members members = ranks_.peers(comm);
    if (rank == MPI_ANY_SOURCE) {
      awaited.members = std::move(members);
    } else if (members && static_cast<std::size_t>(rank) < members->ranks.size()) {
      awaited.peer = members->ranks[static_cast<std::size_t>(rank)];
    }
  } catch (...) {  // NOLINT(*-empty-catch): the peer stays unknown.
  }
  return awaited;
}

Awaited Outstanding::collective(MPI_Comm comm) noexcept {
  try {
    return {.kind = Awaited::Kind::collective, .members = ranks_.participants(comm)};
  } catch (...) {
    return {Awaited::Kind::collective};
  }
}

// Communicators have no name that their members share, so those of the same members count together.
void Outstanding::number(Awaited& collective) {
  if (!collective.members || collective.members->has_stranger) return;
  const std::scoped_lock lock(mutex_);
  collective.sequence = ++sequences_[collective.members->list];
}

void Outstanding::note(MPI_Request request, Awaited awaited) noexcept {
  if (request == no_request_) return;
  const std::scoped_lock lock(mutex_);
  remove(request, noted_);  // MPI gives one handle to all sends that finish at once.
  try {
    const Entry& entry = requests_[request] = {std::move(awaited), ++noted_};
    ++count_of(entry.awaited.kind);
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): its peers stay unknown.
  }
}

std::vector<Awaited> Outstanding::find(std::span<const MPI_Request> requests) {
  std::vector<Awaited> found;
  found.reserve(requests.size());
  const std::scoped_lock lock(mutex_);
  for (MPI_Request request : requests) {
    if (request == no_request_) continue;
    const auto entry = requests_.find(request);
    found.push_back(entry != requests_.end() ? entry->second.awaited : Awaited{});
  }
  return found;
}

std::uint64_t Outstanding::mark() {
  const std::scoped_lock lock(mutex_);
  return noted_;
}

void Outstanding::forget(MPI_Request request, std::uint64_t mark) noexcept {
  const std::scoped_lock lock(mutex_);
  remove(request, mark);
}

void Outstanding::remove(MPI_Request request, std::uint64_t mark) {
  const auto entry = requests_.find(request);
  if (entry == requests_.end() || entry->second.number > mark) return;
  --count_of(entry->second.awaited.kind);
  requests_.erase(entry);
}

sharp_trace_mpi Outstanding::describe(std::span<const Awaited> awaited, std::string& peers) {
  sharp_trace_mpi call{};
  call.peer = SHARP_TRACE_NO_RANK;
  call.tag = SHARP_TRACE_NO_TAG;
  for (const Awaited& each : awaited) {
    (each.kind == Awaited::Kind::send ? call.bytes : call.capacity) += each.bytes;
    call.flags |= flags_of(each);
  }
  if (awaited.size() == 1) {
    const Awaited& only = awaited.front();
    call.sequence = only.sequence;
    call.peer = only.peer;
    call.tag = only.tag;
    if (only.members) peers = only.members->list;
  } else {
    merge_peers(awaited, call.peer, peers);
  }
  const std::scoped_lock lock(mutex_);
  if (count_of(Awaited::Kind::send) > 0) call.flags |= SHARP_MPI_POSTED_SENDS;
  if (count_of(Awaited::Kind::receive) > 0) call.flags |= SHARP_MPI_POSTED_RECEIVES;
  return call;
}

}  // namespace sharp::mpi
