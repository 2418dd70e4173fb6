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
               .is_guest = true}),
      extension_(client_.extension()) {
  if (extension_ == nullptr || extension_->size < sizeof *extension_) {
    throw std::runtime_error("the provider is of an older release than the interposer");
  }
}

void* Endpoint::allocate(std::size_t size) const {
  void* memory = nullptr;
  return extension_->alloc(client_.ep.get(), size, &memory) == 0 ? memory : nullptr;
}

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

[[gnu::noinline]] void Endpoint::await(Kind kind, int posted, tools::Completion& completion,
                                       MpiProgress mpi) const {
  if (posted < 0) completion.fail(-posted, fi_strerror(-posted));
  while (!completion.is_done()) {
    poll();
    mpi.after_idle_poll();
  }
  if (completion.error() != 0) [[unlikely]] {
    throw Failure(class_of(completion.error()),
                  fmt::format("MPI_{}: {}", kKindNames[index(kind)], completion.reason()));
  }
}

}  // namespace sharp::mpi
