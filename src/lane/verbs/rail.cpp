#include "lane/verbs/rail.hpp"

#include <bit>
#include <utility>

namespace sharp::verbs {
namespace {

int cq_entries(const Port& port, std::size_t max_connections) {
  // Each queue pair also has the marker that drains it.
  const std::size_t entries = max_connections * (kSendDepth + 1) + Rail::kReceiveSlots;
  if (std::cmp_greater(entries, port.limits.max_cqe)) {
    throw Error(Status::exceeds_limit, "FI_SHARP_MAX_CONNECTIONS is more than {} can serve",
                port.name);
  }
  return static_cast<int>(entries);
}

}  // namespace

Mapping allocate_device_pages(std::size_t size) {
  void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw system_error("cannot allocate buffers for RDMA", errno);
  ::madvise(pages, size, MADV_DONTFORK);
  return {static_cast<std::byte*>(pages), Unmap{size}};
}

Rail::Rail(Verbs& verbs, Port port, std::size_t max_connections)
    : verbs_(&verbs),
      port_(std::move(port)),
      pd_(own(verbs, verbs.alloc_pd(port_.device.get()), "ibv_alloc_pd")),
      cq_(own(verbs, verbs.create_cq(port_.device.get(), cq_entries(port_, max_connections)),
              "ibv_create_cq")),
      slots_(allocate_device_pages(kReceiveSlots * kSlotSize)),
      slots_mr_(register_memory(slots_.get(), bytes_in(slots_).size(), IBV_ACCESS_LOCAL_WRITE)) {
  ibv_srq_init_attr attr{};
  attr.attr.max_wr = kReceiveSlots;
  attr.attr.max_sge = 1;
  srq_ = own(verbs, verbs.create_srq(pd(), attr), "ibv_create_srq");
  replenish();
}

bool Rail::is_active() const {
  ibv_port_attr attr{};
  return verbs_->query_port(port_.device.get(), port_.number, attr) == 0 &&
         attr.state == IBV_PORT_ACTIVE;
}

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

void Rail::replenish() {
  static_assert(kReceiveSlots == 64);
  for (; unposted_ != 0; unposted_ &= unposted_ - 1) {
    ibv_recv_wr request{};
    request.wr_id = kReceiveBit | static_cast<std::uint64_t>(std::countr_zero(unposted_));
    ibv_sge memory{reinterpret_cast<std::uintptr_t>(slot(request.wr_id).data()), kSlotSize,
                   slots_mr_->lkey};
    request.sg_list = &memory;
    request.num_sge = 1;
    if (verbs_->post_receive(srq(), request) != 0) return;
  }
}

}  // namespace sharp::verbs
