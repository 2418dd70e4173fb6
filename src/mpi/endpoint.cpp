#include "mpi/endpoint.hpp"

#include <fmt/core.h>

#include <chrono>

namespace sharp::mpi {
namespace {

// A firewall or the wrong interface loses a connection without a word.
constexpr std::chrono::seconds kJoinLimit{30};

int class_of(int error) {
  switch (error) {
    case FI_EINVAL: return MPI_ERR_ARG;
    case FI_ENOMEM: return MPI_ERR_NO_MEM;
    default: return MPI_ERR_OTHER;
  }
}

}  // namespace

void MpiProgress::probe() {
  int found = 0;
  library().Iprobe(source_, tag_, comm_, &found, MPI_STATUS_IGNORE);
  // A probe that finds a message may return without making progress.
  if (found != 0) tag_ = tag_ > 0 ? tag_ - 1 : kHighestTag;
}

Endpoint::Endpoint(bool has_threads)
    : client_({.caps = FI_COLLECTIVE,
               .threading = has_threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
               .is_guest = true}) {}

fi_addr_t Endpoint::address_of(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  const std::string key(name);
  if (const auto known = addresses_.find(key); known != addresses_.end()) return known->second;
  const auto bytes = std::as_bytes(std::span(name));
  const fi_addr_t address = client_.insert({bytes.begin(), bytes.end()});
  return addresses_[key] = address;
}

Group Endpoint::join(std::span<const std::string_view> names, std::uint64_t key, MpiProgress mpi) {
  Group group;
  for (const std::string_view name : names) group.members.push_back(address_of(name));
  // A key must stand for one list of members, and `key` is unique only on the first of them.
  const auto set = client_.make_set(group.members, std::to_string(key).append(names.front()));
  tools::Completion joined;
  group.handle = tools::open<fid_mc>("fi_join_collective", [&](auto out) {
    return fi_join_collective(client_.ep.get(), FI_ADDR_NOTAVAIL, set.get(), 0, out,
                              joined.context());
  });

  const auto deadline = std::chrono::steady_clock::now() + kJoinLimit;
  for (;; mpi.after_idle_poll()) {
    const std::scoped_lock lock(mutex_);
    tools::deliver_event(*client_.eq);
    if (joined.is_done()) break;
    if (std::chrono::steady_clock::now() < deadline) continue;
    group.handle.reset();  // Which discards its event, before another thread can read that.
    throw std::runtime_error(fmt::format(
        "the ranks did not reach each other in {} s; check FI_SHARP_IFACE", kJoinLimit.count()));
  }
  if (joined.error() != 0) throw std::runtime_error(joined.reason());
  return group;
}

ssize_t Endpoint::post(const Group& group, const Request& request, void* context) const {
  fid_ep* ep = client_.ep.get();
  const fi_addr_t to = fi_mc_addr(group.handle.get());
  const fi_addr_t root = group.members[static_cast<std::size_t>(request.root)];
  const auto& [kind, in, out, count, reduction, root_rank] = request;
  const auto [type, op, element_size] = reduction;
  constexpr void* kNoDesc = nullptr;
  switch (kind) {
    case Kind::barrier: return fi_barrier(ep, to, context);
    case Kind::bcast:
      return fi_broadcast(ep, in != nullptr ? in : out, count, kNoDesc, to, root, type, 0, context);
    case Kind::allreduce:
      return fi_allreduce(ep, in, count, kNoDesc, out, kNoDesc, to, type, op, 0, context);
    case Kind::reduce:
      return fi_reduce(ep, in, count, kNoDesc, out, kNoDesc, to, root, type, op, 0, context);
    case Kind::reduce_scatter_block:
      return fi_reduce_scatter(ep, in, count, kNoDesc, out, kNoDesc, to, type, op, 0, context);
    case Kind::allgather:
      return fi_allgather(ep, in, count, kNoDesc, out, kNoDesc, to, type, 0, context);
    case Kind::gather:
      return fi_gather(ep, in, count, kNoDesc, out, kNoDesc, to, root, type, 0, context);
    case Kind::scatter:
      return fi_scatter(ep, in, count, kNoDesc, out, kNoDesc, to, root, type, 0, context);
    case Kind::alltoall:
      return fi_alltoall(ep, in, count, kNoDesc, out, kNoDesc, to, type, 0, context);
  }
  return -FI_ENOSYS;
}

void Endpoint::run(const Group& group, const Request& request, MpiProgress mpi) {
  tools::Completion completion;
  if (const ssize_t posted = post(group, request, completion.context()); posted != 0) {
    completion.fail(static_cast<int>(-posted), fi_strerror(static_cast<int>(-posted)));
  }
  while (!completion.is_done()) {
    poll();
    mpi.after_idle_poll();
  }
  if (completion.error() != 0) [[unlikely]] {
    throw Failure(class_of(completion.error()),
                  fmt::format("MPI_{}: {}", kKindNames[index(request.kind)], completion.reason()));
  }
}

}  // namespace sharp::mpi
