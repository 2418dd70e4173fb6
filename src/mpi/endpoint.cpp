#include "mpi/endpoint.hpp"

#include <fmt/core.h>
#include <rdma/fi_endpoint.h>

#include <chrono>
#include <string>

namespace sharp::mpi {
namespace {

// A firewall or the wrong interface drops a connection silently, so a join needs a time limit.
constexpr std::chrono::seconds kJoinLimit{30};

}  // namespace

Endpoint::Endpoint(Transport* transport, bool has_threads, bool is_one_host)
    : has_threads_(has_threads) {
  if (transport != nullptr) {
    sharp_owner owner = transport->describe();
    owner.flags =
        (has_threads ? SHARP_OWNER_THREADS : 0) | (is_one_host ? SHARP_OWNER_ONE_HOST : 0);
    ep_ = owner_.emplace(owner).ep();
    name_ = owner_->name(static_cast<fi_addr_t>(transport->rank()));
  } else {
    client_.emplace(
        client::ClientOptions{.caps = FI_COLLECTIVE,
                              .threading = has_threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
                              .is_guest = true});
    ep_ = client_->ep.get();
    name_ = client_->name();
  }
  extension_ = client::extension_of(*ep_);
  if (extension_ == nullptr || extension_->size < sizeof *extension_) {
    throw std::runtime_error("the provider is of an older release than the interposer");
  }
  recording_.emplace(ep_, *extension_);
}

bool Endpoint::poll_in_hook() const {
  if (owner_) return owner_->poll(SHARP_POLL_NESTED);
  ssize_t result = client::try_to_deliver_completion(*client_->cq);
  if (result == -FI_EBUSY) return false;
  while (result > 0) result = client::try_to_deliver_completion(*client_->cq);
  return true;
}

void* Endpoint::allocate(std::size_t size) const {
  void* memory = nullptr;
  return extension_->alloc_uninitialized(ep_, size, &memory) == 0 ? memory : nullptr;
}

Group Endpoint::join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi) {
  const auto poll_mpi = [&] {
    if (mpi.after_idle_poll() == MPI_SUCCESS) return;
    throw std::runtime_error("the communicator is revoked, or has lost a member");
  };
  // A key must stand for one list of members, and `key` is unique only on the first of them.
  const std::string unique_key = std::to_string(key).append(
      reinterpret_cast<const char*>(names.front().data()), names.front().size());
  std::optional<client::Group> group = owner_
                                           ? owner_->join(names, kJoinLimit, poll_mpi, unique_key)
                                           : client_->join(names, kJoinLimit, poll_mpi, unique_key);
  if (group) return {std::move(group->handle)};
  throw std::runtime_error(fmt::format("the ranks did not reach each other in {} s{}",
                                       kJoinLimit.count(),
                                       owner_ ? "" : ": " + client_->describe_unreached(names)));
}

Group Endpoint::make_subgroup(fi_addr_t parent, std::span<const std::size_t> ranks,
                              std::uint64_t key) const {
  fid_mc* made = nullptr;
  const int result = extension_->subgroup(ep_, parent, ranks.empty() ? nullptr : ranks.data(),
                                          ranks.size(), key, &made);
  if (result == 0) return {GroupHold(made, client::Closer())};
  throw Failure(result == -FI_ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
                fmt::format("cannot make the communicator's group: {}", fi_strerror(-result)));
}

}  // namespace sharp::mpi
