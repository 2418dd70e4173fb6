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

Failure failure_of(Collective kind, int error, std::string_view reason) {
  const int error_class = error == FI_EINVAL   ? MPI_ERR_ARG
                          : error == FI_ENOMEM ? MPI_ERR_NO_MEM
                                               : MPI_ERR_OTHER;
  return {error_class, fmt::format("MPI_{}: {}", kMpiNames[index(kind)], reason)};
}

}  // namespace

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
    return {std::move(group->handle)};
  }
  throw std::runtime_error(fmt::format(
      "the ranks did not reach each other in {} s; check FI_SHARP_IFACE", kJoinLimit.count()));
}

Group Endpoint::make_subgroup(fi_addr_t parent, std::span<const std::size_t> ranks,
                              std::uint64_t key) const {
  fid_mc* made = nullptr;
  const int result = extension_->subgroup(
      client_.ep.get(), parent, ranks.empty() ? nullptr : ranks.data(), ranks.size(), key, &made);
  if (result == 0) return {GroupHold(made, client::Closer())};
  throw Failure(result == -FI_ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
                fmt::format("cannot make the communicator's group: {}", fi_strerror(-result)));
}

Prepared Endpoint::prepare(Collective kind, const sharp_call& call, bool is_in_place) const {
  sharp_prepared* made = nullptr;
  const int result =
      extension_->prepare(client_.ep.get(), &call, is_in_place ? SHARP_IN_PLACE : 0, &made);
  if (result != 0) throw failure_of(kind, -result, fi_strerror(-result));
  return {made, {extension_, client_.ep.get()}};
}

[[gnu::noinline]] void Endpoint::await(Collective kind, int posted, client::Completion& completion,
                                       MpiProgress mpi) const {
  if (posted < 0) completion.fail(-posted, fi_strerror(-posted));
  int fault = MPI_SUCCESS;
  const auto poll_both = [&] {
    poll();
    if (fault != MPI_SUCCESS) return;
    fault = mpi.after_idle_poll();
    if (fault != MPI_SUCCESS) fi_cancel(&client_.ep->fid, completion.context());
  };
  client::wait(completion, poll_both, client::NoDeadline());
  const int error = completion.error();
  if (error == 0) [[likely]] {
    return;
  }
  if (fault == MPI_SUCCESS && (error == FI_ECANCELED || error == FI_EHOSTUNREACH)) {
    fault = mpi.await_fault(error == FI_EHOSTUNREACH);
  }
  if (fault != MPI_SUCCESS) raise_fault(mpi.comm(), fault);
  throw failure_of(kind, error, completion.reason());
}

}  // namespace sharp::mpi
