#include "support/fake_verbs.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

namespace sharp::test {
namespace {

constexpr unsigned kTries = 300;

void* pointer_to(std::uint64_t address) {
  return reinterpret_cast<void*>(address);
}

}  // namespace

class FakeFabric::Library final : public verbs::Verbs {
 public:
  Library(FakeFabric& fabric, std::vector<Device> devices)
      : f_(fabric), devices_(std::move(devices)) {}

  std::vector<std::string> device_names() override {
    std::vector<std::string> names(devices_.size());
    std::ranges::transform(devices_, names.begin(), &Device::name);
    return names;
  }
  ibv_context* open_device(const std::string& name) override {
    return make<ibv_context>(nullptr, name);
  }
  int query_device(ibv_context* /*device*/, ibv_device_attr& attr) override {
    attr.max_srq = attr.phys_port_cnt = 1;
    attr.max_cqe = 32767;
    attr.vendor_id = 0x02c9;
    return fails();
  }
  int query_port(ibv_context* device, std::uint8_t /*port*/, ibv_port_attr& attr) override {
    attr.state = device_of(device).state;
    attr.active_speed = device_of(device).speed;
    attr.link_layer = IBV_LINK_LAYER_ETHERNET;
    attr.gid_tbl_len = 16;
    attr.max_msg_sz = f_.max_message;
    return fails();
  }
  int query_gid(ibv_context* device, std::uint8_t /*port*/, std::uint32_t index,
                ibv_gid_entry& entry) override {
    const auto& gids = device_of(device).gids;
    if (!gids.contains(index)) return index % 2 == 0 ? ENODATA : EINVAL;
    entry.gid_index = index;
    entry.gid_type = gids.at(index).first;
    ::inet_pton(AF_INET6, gids.at(index).second.c_str(), &entry.gid);
    return fails();
  }
  std::vector<std::uint32_t> read_events(ibv_context* device) override {
    std::vector<std::uint32_t> finished;
    for (auto& [number, pair] : f_.queue_pairs_) {
      const bool is_due = pair.qp.state == IBV_QPS_ERR &&
                          f_.objects_.at(pair.qp.pd).parent == device && f_.random_() % 4 == 0;
      if (is_due && !std::exchange(pair.finished, true)) finished.push_back(number);
    }
    return finished;
  }

  ibv_pd* alloc_pd(ibv_context* device) override {
    return make<ibv_pd>(device, device_of(device).name);
  }
  ibv_cq* create_cq(ibv_context* device, int /*entries*/) override { return make<ibv_cq>(device); }
  ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr& /*attr*/) override {
    return make<ibv_srq>(pd);
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& attr) override {
    if (fails() != 0) return nullptr;
    QueuePair& pair = f_.queue_pairs_[++f_.last_number_];
    pair.qp.qp_num = f_.last_number_;
    pair.qp.pd = pd;
    pair.qp.send_cq = attr.send_cq;
    pair.qp.srq = attr.srq;
    pair.attr.cap = attr.cap;
    return &pair.qp;
  }

  ibv_mr* register_memory(ibv_pd* pd, void* address, std::size_t size, int access) override {
    errno = EFAULT;
    if (f_.refuses_registration || fails() != 0) return nullptr;
    if ((access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)) != 0) {
      f_.misuses.emplace_back("needless access");
    }
    Region& region = f_.regions_[++f_.last_number_];
    region = {{nullptr, pd, address, size, 0, f_.last_number_, f_.last_number_}, access};
    return &region.mr;
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr& attr, int /*mask*/) override {
    if (const int error = fails()) return error;
    QueuePair& pair = f_.queue_pairs_.at(qp->qp_num);
    if (attr.qp_state == IBV_QPS_RESET && qp->state == IBV_QPS_ERR &&
        !std::exchange(pair.finished, false)) {
      f_.misuses.emplace_back("a reset comes before the last receive");
    }
    qp->state = attr.qp_state;
    if (qp->state == IBV_QPS_RESET) pair.requests.clear();
    if (qp->state == IBV_QPS_RTR) {
      pair.attr.dest_qp_num = attr.dest_qp_num;
      pair.attr.rq_psn = attr.rq_psn;
    }
    if (qp->state == IBV_QPS_RTS) f_.psns.push_back(pair.attr.sq_psn = attr.sq_psn);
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
    return 0;
  }

  int post_receive(ibv_srq* srq, ibv_recv_wr& request) override {
    if (const int error = fails()) return error;
    f_.objects_.at(srq).receives.emplace_back(request.wr_id, *request.sg_list);
    return 0;
  }

  int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) override {
    if (f_.overruns_queues) return -1;
    for (auto& [number, pair] : f_.queue_pairs_) {
      if (!pair.requests.empty() && f_.random_() % 3 == 0) f_.run(pair);
    }
    std::deque<ibv_wc>& ready = f_.objects_.at(cq).completions;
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

  const Device& device_of(ibv_context* device) const {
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

bool FakeFabric::allows(std::uint32_t key, const ibv_pd* pd, std::uint64_t address,
                        std::size_t size, int access) const {
  const auto region = regions_.find(key);
  if (region == regions_.end()) return false;
  const ibv_mr& mr = region->second.mr;
  const auto begin = reinterpret_cast<std::uint64_t>(mr.addr);
  return mr.pd == pd && (region->second.access & access) == access && begin <= address &&
         address + size <= begin + mr.length;
}

void FakeFabric::run(QueuePair& from) {
  if (from.qp.state == IBV_QPS_ERR) return complete(from, IBV_WC_WR_FLUSH_ERR);
  Request& request = from.requests.front();
  const auto to = queue_pairs_.find(from.attr.dest_qp_num);
  const bool answers = to != queue_pairs_.end() && to->second.qp.state == IBV_QPS_RTS &&
                       to->second.attr.dest_qp_num == from.qp.qp_num &&
                       to->second.attr.rq_psn == from.attr.sq_psn;
  if (!answers || drops_everything) {
    if (++request.tries == kTries) complete(from, IBV_WC_RETRY_EXC_ERR);
  } else if (!objects_.at(to->second.qp.srq).receives.empty()) {
    const ibv_wc_status status = deliver(from, to->second, request);
    complete(from,
             lost_ack_odds > 0 && random_() % lost_ack_odds == 0 ? IBV_WC_RETRY_EXC_ERR : status);
  }
}

ibv_wc_status FakeFabric::deliver(QueuePair& from, QueuePair& to, const Request& request) {
  const ibv_send_wr& wr = request.wr;
  const ibv_sge& source = request.memory;
  if (source.length > 0 && !allows(source.lkey, from.qp.pd, source.addr, source.length, 0)) {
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
