#include "mpi/endpoint.hpp"

#include <fmt/core.h>
#include <rdma/fi_endpoint.h>

#include <chrono>
#include <string>

#include "mpi/fault_tolerance.hpp"

namespace sharp::mpi {
namespace {

// A firewall or the wrong interface drops a connection silently, so a join needs a time limit.
constexpr std::chrono::seconds kJoinLimit{30};

}  // namespace

Endpoint::Endpoint(bool has_threads)
    : client_({.caps = FI_COLLECTIVE,
               .threading = has_threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
               .is_guest = true}),
      extension_(client_.extension()) {
  if (extension_ == nullptr || extension_->size < sizeof *extension_) {
    throw std::runtime_error("the provider is of an older release than the interposer");
  }
  recording_.emplace(client_.ep.get(), *extension_);
}

void* Endpoint::allocate(std::size_t size) const {
  void* memory = nullptr;
  return extension_->alloc_uninitialized(client_.ep.get(), size, &memory) == 0 ? memory : nullptr;
}

Group Endpoint::join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi) {
  const auto poll_mpi = [&] {
    if (mpi.after_idle_poll() == MPI_SUCCESS) return;
    throw std::runtime_error("the communicator is revoked, or has lost a member");
  };
  // A key must stand for one list of members, and `key` is unique only on the first of them.
  const std::string unique_key = std::to_string(key).append(
      reinterpret_cast<const char*>(names.front().data()), names.front().size());
  if (auto group = client_.join(names, kJoinLimit, poll_mpi, unique_key)) {
    return {std::move(*group)};
  }
  throw std::runtime_error(fmt::format(
      "the ranks did not reach each other in {} s; check FI_SHARP_IFACE", kJoinLimit.count()));
}

}  // namespace sharp::mpi
