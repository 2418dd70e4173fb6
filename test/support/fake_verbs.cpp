#include "support/fake_verbs.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace sharp::test {
namespace {

constexpr unsigned kTries = 300;
constexpr std::uint32_t kSoftRoce = 0xffffff;

ibv_gid gid_at(const FakeFabric::Device& device, std::uint32_t index) {
  ibv_gid gid{};
  ::inet_pton(AF_INET6, device.gids.at(index).second.c_str(), &gid);
  return gid;
}

void* pointer_to(std::uint64_t address) {
  return reinterpret_cast<void*>(address);
}

}  // namespace

class FakeFabric::Library final : public verbs::Verbs {
 public:
  Library(FakeFabric& fabric, std::vector<Device> devices)
      : f_(fabric), devices_(std::move(devices)) {}

  std::vector<verbs::DeviceInfo> devices() override {
    std::vector<verbs::DeviceInfo> found;
    found.reserve(devices_.size());
    for (const Device& each : devices_) found.push_back({each.name, each.transport, each.adapter});
    return found;
  }
  ibv_context* open_device(const std::string& name) override {
    return make<ibv_context>(nullptr, name);
  }
  int query_device(ibv_context* device, ibv_device_attr& attr) override {
    attr.max_srq = attr.phys_port_cnt = 1;
    attr.max_cqe = attr.max_srq_wr = 32767;
    attr.max_qp = f_.max_queue_pairs;
    attr.vendor_id = device_of(device).vendor;
    if (!device_of(device).has_srq) attr.max_srq = 0;
    return fails();
  }
  int query_port(ibv_context* device, std::uint8_t /*port*/, ibv_port_attr& attr) override {
    const Device& port = device_of(device);
    attr.state = f_.is_unplugged(port) ? IBV_PORT_DOWN : port.state;
    attr.active_speed = port.speed;
    attr.active_width = port.width;
    attr.active_mtu = IBV_MTU_4096;
    attr.lid = port.lid;
    attr.link_layer = port.lid != 0 ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    attr.pkey_tbl_len = static_cast<std::uint16_t>(port.pkeys.size());
    attr.gid_tbl_len = 16;
    attr.max_msg_sz = f_.max_message;
    return fails();
  }
  int query_gid(ibv_context* device, std::uint8_t /*port*/, std::uint32_t index,
                ibv_gid_entry& entry) override {
    f_.on_gid_query(device_of(device));
    const auto& gids = device_of(device).gids;
    if (!gids.contains(index)) return index % 2 == 0 ? ENODATA : EINVAL;
    entry.gid_index = index;
    entry.gid_type = gids.at(index).first;
    entry.gid = gid_at(device_of(device), index);
    return fails();
  }
  int query_pkey(ibv_context* device, std::uint8_t /*port*/, std::uint16_t index,
                 std::uint16_t& key) override {
    key = device_of(device).pkeys.at(index);
    return fails();
  }
  std::vector<std::uint32_t> read_events(ibv_context* device) override {
    std::vector<std::uint32_t> finished;
    for (auto& [number, pair] : f_.queue_pairs_) {
      const bool is_due = pair.qp.state == IBV_QPS_ERR && pair.qp.srq != nullptr &&
                          f_.objects_.at(pair.qp.pd).parent == device && f_.random_() % 4 == 0;
      if (is_due && !std::exchange(pair.finished, true)) finished.push_back(number);
    }
    return finished;
  }

  ibv_pd* alloc_pd(ibv_context* device) override {
    return make<ibv_pd>(device, device_of(device).name);
  }
  ibv_cq* create_cq(ibv_context* device, int entries) override {
    auto* cq = make<ibv_cq>(device);
    if (cq != nullptr) f_.objects_.at(cq).capacity = static_cast<std::size_t>(entries);
    return cq;
  }
  ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr& attr) override {
    auto* srq = make<ibv_srq>(pd);
    if (srq != nullptr) f_.objects_.at(srq).capacity = attr.attr.max_wr;
    return srq;
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& attr) override {
    if (fails() != 0) return nullptr;
    QueuePair& pair = f_.queue_pairs_[++f_.last_number_];
    pair.qp.qp_num = f_.last_number_;
    pair.qp.pd = pd;
    pair.qp.send_cq = attr.send_cq;
    pair.qp.srq = attr.srq;
    pair.attr.cap = attr.cap;
    pair.device = &*std::ranges::find(devices_, f_.objects_.at(pd).device, &Device::name);
    return &pair.qp;
  }

  ibv_mr* register_memory(ibv_pd* pd, void* address, std::size_t size, int access) override {
    errno = EFAULT;
    if (f_.refuses_registration || fails() != 0) return nullptr;
    if ((access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)) != 0) {
      f_.misuses.emplace_back("needless access");
    }
    if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) ++f_.relaxed_registrations;
    Region& region = f_.regions_[++f_.last_number_];
    region = {{nullptr, pd, address, size, 0, f_.last_number_, f_.last_number_}, access};
    return &region.mr;
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr& attr, int /*mask*/) override {
    if (const int error = fails()) return error;
    QueuePair& pair = f_.queue_pairs_.at(qp->qp_num);
    if (attr.qp_state == IBV_QPS_RESET && qp->state == IBV_QPS_ERR &&
        pair.device->vendor != kSoftRoce && !std::exchange(pair.finished, false)) {
      f_.misuses.emplace_back("a reset comes before the last receive");
    }
    if (attr.qp_state == IBV_QPS_INIT) {
      if (std::exchange(pair.was_used, true) && !pair.device->reuses_queue_pairs) return EINVAL;
      pair.attr.pkey_index = attr.pkey_index;
    }
    if (attr.qp_state == IBV_QPS_RTR) {
      if (!pair.device->gids.contains(attr.ah_attr.grh.sgid_index)) return ENODATA;
      if (const int error = f_.look_up(*pair.device, attr.ah_attr.grh.dgid)) return error;
    }
    qp->state = attr.qp_state;
    if (qp->state == IBV_QPS_RESET) pair.requests.clear();
    if (qp->state == IBV_QPS_RTR) {
      pair.attr.dest_qp_num = attr.dest_qp_num;
      pair.attr.rq_psn = attr.rq_psn;
      pair.attr.ah_attr = attr.ah_attr;
    }
    if (qp->state == IBV_QPS_RTS) {
      f_.psns.push_back(pair.attr.sq_psn = attr.sq_psn);
      pair.attr.timeout = attr.timeout;
      pair.attr.retry_cnt = attr.retry_cnt;
      f_.paths.push_back({pair.device, pair.attr, qp->srq == nullptr});
    }
    return 0;
  }

  int post_send(ibv_qp* qp, ibv_send_wr& request) override {
    if (const int error = fails()) return error;
    QueuePair& pair = f_.queue_pairs_.at(qp->qp_num);
    const ibv_sge memory = request.num_sge > 0 ? *request.sg_list : ibv_sge{};
    if (pair.requests.size() >= pair.attr.cap.max_send_wr) {
      f_.misuses.emplace_back("the send queue overflows");
    }
    if (memory.length > f_.max_message) f_.misuses.emplace_back("a request is too long");
    ++f_.requests;
    if ((request.send_flags & IBV_SEND_SIGNALED) != 0) ++f_.signaled;
    if ((request.send_flags & IBV_SEND_INLINE) != 0) ++f_.sent_inline;
    pair.requests.push_back({request, memory});
    f_.busy_.insert(qp->qp_num);
    if (f_.runs_at_once) f_.run(pair);
    return 0;
  }

  int post_receive(ibv_srq* srq, ibv_recv_wr& first, ibv_recv_wr*& refused) override {
    ++f_.receive_batches;
    Queues& queue = f_.objects_.at(srq);
    for (refused = &first; refused != nullptr; refused = refused->next) {
      if (const int error = fails()) return error;
      queue.receives.emplace_back(refused->wr_id, *refused->sg_list);
      if (queue.receives.size() > queue.capacity) f_.misuses.emplace_back("an SRQ overflows");
    }
    return 0;
  }

  int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) override {
    if (f_.overruns_queues) return -1;
    std::erase_if(f_.busy_, [&](std::uint32_t number) {
      const auto pair = f_.queue_pairs_.find(number);
      if (pair == f_.queue_pairs_.end() || pair->second.requests.empty()) return true;
      if (f_.random_() % 3 == 0) f_.run(pair->second);
      return false;
    });
    std::deque<ibv_wc>& ready = f_.objects_.at(cq).completions;
    if (ready.size() > f_.objects_.at(cq).capacity) f_.misuses.emplace_back("a CQ overflows");
    int taken = 0;
    for (; taken < count && !ready.empty(); ready.pop_front()) completions[taken++] = ready.front();
    return taken;
  }

  void destroy(ibv_context* device) override { unmake(device); }
  void destroy(ibv_pd* pd) override { unmake(pd); }
  void destroy(ibv_cq* cq) override { unmake(cq); }
  void destroy(ibv_srq* srq) override { unmake(srq); }
  void destroy(ibv_qp* qp) override { f_.queue_pairs_.erase(std::uint32_t{qp->qp_num}); }
  void destroy(ibv_mr* mr) override { f_.regions_.erase(std::uint32_t{mr->lkey}); }

 private:
  int fails() {
    if (++f_.calls != f_.failing_call) return 0;
    return errno = EIO;
  }

  Device& device_of(ibv_context* device) {
    return *std::ranges::find(devices_, f_.objects_.at(device).device, &Device::name);
  }

  template <class Object>
  Object* make(const void* parent, const std::string& device = {}) {
    if (fails() != 0) return nullptr;
    auto* object = new Object{};
    f_.objects_[object] = {{}, {}, parent, device};
    return object;
  }

  template <class Object>
  void unmake(Object* object) {
    const void* gone = object;
    const bool in_use =
        std::ranges::any_of(f_.objects_,
                            [&](const auto& other) { return other.second.parent == gone; }) ||
        std::ranges::any_of(f_.regions_,
                            [&](const auto& region) { return region.second.mr.pd == gone; }) ||
        std::ranges::any_of(f_.queue_pairs_, [&](const auto& pair) {
          return pair.second.qp.send_cq == gone || pair.second.qp.srq == gone;
        });
    if (in_use) f_.misuses.emplace_back("an object is destroyed while in use");
    f_.objects_.erase(gone);
    delete object;
  }

  FakeFabric& f_;
  std::vector<Device> devices_;
};

std::unique_ptr<verbs::Verbs> FakeFabric::make_verbs(std::vector<Device> devices) {
  return std::make_unique<Library>(*this, std::move(devices));
}

std::size_t FakeFabric::writable_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [key, region] : regions_) {
    bytes += (region.access & IBV_ACCESS_REMOTE_WRITE) != 0 ? region.mr.length : 0;
  }
  return bytes;
}

std::size_t FakeFabric::registered_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [key, region] : regions_) bytes += region.mr.length;
  return bytes;
}

bool FakeFabric::allows(std::uint32_t key, const ibv_pd* pd, std::uint64_t address,
                        std::size_t size, int access) const {
  const auto region = regions_.find(key);
  if (region == regions_.end()) return false;
  const ibv_mr& mr = region->second.mr;
  const auto begin = reinterpret_cast<std::uint64_t>(mr.addr);
  return mr.pd == pd && (region->second.access & access) == access && begin <= address &&
         address + size <= begin + mr.length;
}

bool FakeFabric::carries(const QueuePair& from, const QueuePair& to) const {
  const Device& near = *from.device;
  const Device& far = *to.device;
  const ibv_ah_attr& route = from.attr.ah_attr;
  const ibv_gid source = gid_at(near, route.grh.sgid_index);
  const ibv_gid target = gid_at(far, to.attr.ah_attr.grh.sgid_index);
  const bool by_gid = route.is_global != 0 && std::memcmp(&route.grh.dgid, &target, 16) == 0;
  const bool by_lid = far.lid != 0 && route.dlid == far.lid &&
                      source.global.subnet_prefix == target.global.subnet_prefix;
  const std::uint16_t near_key = near.pkeys.at(from.attr.pkey_index);
  const std::uint16_t far_key = far.pkeys.at(to.attr.pkey_index);
  const bool is_admitted =
      ((near_key ^ far_key) & 0x7fff) == 0 && ((near_key | far_key) & 0x8000) != 0;
  return near.network == far.network && !is_unplugged(near) && !is_unplugged(far) &&
         (by_gid || by_lid) && is_admitted;
}

// Soft-RoCE fails at once when its own link is down, and takes 7 retries to mean for ever.
void FakeFabric::retry(QueuePair& from) {
  Request& request = from.requests.front();
  const bool is_soft = from.device->vendor == kSoftRoce;
  if (is_soft && is_unplugged(*from.device)) return complete(from, IBV_WC_LOC_QP_OP_ERR);
  if (++request.tries == 1 && clock) request.first_try = clock();
  const Duration limit = (from.attr.retry_cnt + 1) * Duration(4096L << from.attr.timeout);
  const bool has_run_out = clock ? clock() - request.first_try > limit : request.tries == kTries;
  if (has_run_out && !(is_soft && from.attr.retry_cnt == 7)) complete(from, IBV_WC_RETRY_EXC_ERR);
}

void FakeFabric::run(QueuePair& from) {
  if (from.qp.state == IBV_QPS_ERR) return complete(from, IBV_WC_WR_FLUSH_ERR);
  Request& request = from.requests.front();
  const auto to = queue_pairs_.find(from.attr.dest_qp_num);
  const bool answers = to != queue_pairs_.end() && to->second.qp.state == IBV_QPS_RTS &&
                       to->second.attr.dest_qp_num == from.qp.qp_num &&
                       to->second.attr.rq_psn == from.attr.sq_psn;
  if (!answers || drops_everything || !carries(from, to->second)) return retry(from);
  if (request.wr.opcode == IBV_WR_RDMA_WRITE) {  // It needs no receive.
    const auto& remote = request.wr.wr.rdma;
    const bool is_allowed = allows(remote.rkey, to->second.qp.pd, remote.remote_addr,
                                   request.memory.length, IBV_ACCESS_REMOTE_WRITE);
    complete(from, is_allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
  } else if (objects_.at(to->second.qp.srq).receives.empty()) {
    ++receiver_not_ready;
  } else {
    const ibv_wc_status status = deliver(from, to->second, request);
    complete(from,
             lost_ack_odds > 0 && random_() % lost_ack_odds == 0 ? IBV_WC_RETRY_EXC_ERR : status);
  }
}

ibv_wc_status FakeFabric::deliver(QueuePair& from, QueuePair& to, const Request& request) {
  const ibv_send_wr& wr = request.wr;
  const ibv_sge& source = request.memory;
  if (source.length > 0 && (wr.send_flags & IBV_SEND_INLINE) == 0 &&
      !allows(source.lkey, from.qp.pd, source.addr, source.length, 0)) {
    misuses.emplace_back("a source is not registered");
    return IBV_WC_LOC_PROT_ERR;
  }
  const bool is_write = wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (is_write && !allows(wr.wr.rdma.rkey, to.qp.pd, wr.wr.rdma.remote_addr, source.length,
                          IBV_ACCESS_REMOTE_WRITE)) {
    to.qp.state = IBV_QPS_ERR;
    return IBV_WC_REM_ACCESS_ERR;
  }

  auto& receives = objects_.at(to.qp.srq).receives;
  const auto [wr_id, slot] = receives.front();
  receives.pop_front();
  if (source.length > 0) {
    std::memcpy(pointer_to(is_write ? wr.wr.rdma.remote_addr : slot.addr), pointer_to(source.addr),
                source.length);
  }
  if (is_write) bytes_written[objects_.at(from.qp.pd).device] += source.length;

  if (is_write) bytes_between[{from.device->name, to.device->name}] += source.length;
  ibv_wc completion{};
  completion.wr_id = wr_id;
  completion.opcode = is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  completion.byte_len = source.length;
  completion.imm_data = wr.imm_data;
  completion.qp_num = to.qp.qp_num;
  completion.wc_flags = wr.opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;
  objects_.at(to.qp.send_cq).completions.push_back(completion);
  return IBV_WC_SUCCESS;
}

void FakeFabric::complete(QueuePair& pair, ibv_wc_status status) {
  const ibv_send_wr wr = pair.requests.front().wr;
  pair.requests.pop_front();
  if (status != IBV_WC_SUCCESS) pair.qp.state = IBV_QPS_ERR;
  if (status == IBV_WC_SUCCESS && (wr.send_flags & IBV_SEND_SIGNALED) == 0) return;
  ibv_wc completion{};
  completion.wr_id = wr.wr_id;
  completion.status = status;
  completion.qp_num = pair.qp.qp_num;
  objects_.at(pair.qp.send_cq).completions.push_back(completion);
}

}  // namespace sharp::test
