#include "lane/verbs/rail.hpp"

#include <utility>

namespace sharp::verbs {

Mapping allocate_device_pages(std::size_t size) {
  void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw system_error("cannot allocate buffers for RDMA", errno);
  ::madvise(pages, size, MADV_DONTFORK);
  return {static_cast<std::byte*>(pages), Unmap{size}};
}

Rail::Rail(Verbs& verbs, Port port, const Options& options)
    : verbs_(&verbs),
      port_(std::move(port)),
      max_connections_(pool_size(port_, options.max_connections, options.least_connections)),
      pd_(own(verbs, verbs.alloc_pd(port_.device.get()), "ibv_alloc_pd")),
      cq_(own(verbs,
              verbs.create_cq(port_.device.get(), static_cast<int>(cq_entries(max_connections_))),
              "ibv_create_cq")) {}

Owned<ibv_mr> Rail::register_memory(void* address, std::size_t size, int access) const {
  ibv_mr* mr = verbs_->register_memory(pd(), address, size, access);
  const int error = errno;
  const bool may_exceed_limit = mr == nullptr && (error == ENOMEM || error == EPERM);
  if (may_exceed_limit && resource_limit(RLIMIT_MEMLOCK) != SIZE_MAX) {
    throw Error(Status::no_memory,
                "cannot pin {} KiB for {}: the memlock limit is {} KiB (raise ulimit -l)",
                size / KiB, port_.name, resource_limit(RLIMIT_MEMLOCK) / KiB);
  }
  errno = error;
  return own(*verbs_, mr, "ibv_reg_mr");
}

}  // namespace sharp::verbs
