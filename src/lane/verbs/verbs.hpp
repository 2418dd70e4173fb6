#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/platform.hpp"

namespace sharp::verbs {

struct DeviceInfo {
  std::string name;
  ibv_transport_type transport;
  std::string adapter;  // Its PCI address without the function. Empty if it has none.
};

// The calls of libibverbs that the lane makes, with their usual conventions: a null pointer and
// errno, or an errno value. Tests put a fake here to make each fail.
class Verbs : NonMovable {
 public:
  virtual ~Verbs() = default;

  virtual std::vector<DeviceInfo> devices() = 0;
  virtual ibv_context* open_device(const std::string& name) = 0;
  virtual int query_device(ibv_context* device, ibv_device_attr& attr) = 0;
  virtual int query_port(ibv_context* device, std::uint8_t port, ibv_port_attr& attr) = 0;
  virtual int query_gid(ibv_context* device, std::uint8_t port, std::uint32_t index,
                        ibv_gid_entry& entry) = 0;
  // The key is in host byte order.
  virtual int query_pkey(ibv_context* device, std::uint8_t port, std::uint16_t index,
                         std::uint16_t& key) = 0;
  // Reads all asynchronous events, and gives the queue pairs that have had their last receive.
  virtual std::vector<std::uint32_t> read_events(ibv_context* device) = 0;

  virtual ibv_pd* alloc_pd(ibv_context* device) = 0;
  virtual ibv_cq* create_cq(ibv_context* device, int entries) = 0;
  virtual ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr& attr) = 0;
  virtual ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& attr) = 0;
  virtual ibv_mr* register_memory(ibv_pd* pd, void* address, std::size_t size, int access) = 0;
  virtual int modify_qp(ibv_qp* qp, ibv_qp_attr& attr, int mask) = 0;

  virtual int post_send(ibv_qp* qp, ibv_send_wr& request) = 0;
  // Posts a chain. On failure, `refused` is the first of those that have not been posted.
  virtual int post_receive(ibv_srq* srq, ibv_recv_wr& first, ibv_recv_wr*& refused) = 0;
  virtual int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) = 0;

  virtual void destroy(ibv_context* device) = 0;
  virtual void destroy(ibv_pd* pd) = 0;
  virtual void destroy(ibv_cq* cq) = 0;
  virtual void destroy(ibv_srq* srq) = 0;
  virtual void destroy(ibv_qp* qp) = 0;
  virtual void destroy(ibv_mr* mr) = 0;
};

// libibverbs itself. Throws Error if it cannot be loaded.
std::unique_ptr<Verbs> load_verbs();

struct Destroy {
  Verbs* verbs;
  void operator()(auto* object) const { verbs->destroy(object); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Destroy>;

// Throws Error if the call that made `object` has failed.
template <class Object>
Owned<Object> own(Verbs& verbs, Object* object, std::string_view call) {
  if (object == nullptr) throw system_error(call, errno);
  return Owned<Object>(object, Destroy{&verbs});
}

inline void check(int result, std::string_view call) {
  if (result != 0) throw system_error(call, result);
}

}  // namespace sharp::verbs
