#include <arpa/inet.h>
#include <fcntl.h>

#include <filesystem>
#include <span>

#include "base/shared_library.hpp"
#include "lane/verbs/verbs.hpp"

// The header hides this behind an inline function that would need the library at link time.
#undef ibv_query_port

namespace sharp::verbs {
namespace {

struct Imports {
  SharedLibrary library{"libibverbs.so.1"};
  SHARP_IMPORT(ibv_get_device_list);
  SHARP_IMPORT(ibv_free_device_list);
  SHARP_IMPORT(ibv_get_device_name);
  SHARP_IMPORT(ibv_open_device);
  SHARP_IMPORT(ibv_close_device);
  SHARP_IMPORT(ibv_query_device);
  SHARP_IMPORT(ibv_query_port);
  SHARP_IMPORT(_ibv_query_gid_ex);
  SHARP_IMPORT(ibv_query_pkey);
  SHARP_IMPORT(ibv_get_async_event);
  SHARP_IMPORT(ibv_ack_async_event);
  SHARP_IMPORT(ibv_alloc_pd);
  SHARP_IMPORT(ibv_dealloc_pd);
  SHARP_IMPORT(ibv_create_cq);
  SHARP_IMPORT(ibv_destroy_cq);
  SHARP_IMPORT(ibv_create_srq);
  SHARP_IMPORT(ibv_destroy_srq);
  SHARP_IMPORT(ibv_create_qp);
  SHARP_IMPORT(ibv_modify_qp);
  SHARP_IMPORT(ibv_destroy_qp);
  SHARP_IMPORT(ibv_reg_mr_iova2);
  SHARP_IMPORT(ibv_dereg_mr);
};

class SystemVerbs final : public Verbs {
 public:
  std::vector<DeviceInfo> devices() override {
    std::vector<DeviceInfo> found;
    for_each_device([&](ibv_device* device) {
      namespace fs = std::filesystem;
      std::error_code no_link;
      found.push_back({lib_.ibv_get_device_name(device), device->transport_type,
                       fs::read_symlink(fs::path(device->ibdev_path) / "device", no_link).stem()});
    });
    return found;
  }

  ibv_context* open_device(const std::string& name) override {
    ibv_context* context = nullptr;
    int error = ENODEV;
    for_each_device([&](ibv_device* device) {
      if (name != lib_.ibv_get_device_name(device)) return;
      context = lib_.ibv_open_device(device);
      error = errno;
    });
    if (context != nullptr) ::fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
    errno = error;
    return context;
  }

  int query_device(ibv_context* device, ibv_device_attr& attr) override {
    return lib_.ibv_query_device(device, &attr);
  }

  int query_port(ibv_context* device, std::uint8_t port, ibv_port_attr& attr) override {
    attr = {};
    return lib_.ibv_query_port(device, port, reinterpret_cast<_compat_ibv_port_attr*>(&attr));
  }

  int query_gid(ibv_context* device, std::uint8_t port, std::uint32_t index,
                ibv_gid_entry& entry) override {
    return lib_._ibv_query_gid_ex(device, port, index, &entry, 0, sizeof entry);
  }

  int query_pkey(ibv_context* device, std::uint8_t port, std::uint16_t index,
                 std::uint16_t& key) override {
    if (lib_.ibv_query_pkey(device, port, index, &key) != 0) return errno != 0 ? errno : EIO;
    key = ntohs(key);
    return 0;
  }

  std::vector<std::uint32_t> read_events(ibv_context* device) override {
    std::vector<std::uint32_t> finished;
    for (ibv_async_event event{}; lib_.ibv_get_async_event(device, &event) == 0;) {
      const bool is_last = event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
      const std::uint32_t number = is_last ? event.element.qp->qp_num : 0;
      lib_.ibv_ack_async_event(&event);
      if (is_last) finished.push_back(number);
    }
    return finished;
  }

  ibv_pd* alloc_pd(ibv_context* device) override { return lib_.ibv_alloc_pd(device); }
  ibv_cq* create_cq(ibv_context* device, int entries) override {
    return lib_.ibv_create_cq(device, entries, nullptr, nullptr, 0);
  }
  ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr& attr) override {
    return lib_.ibv_create_srq(pd, &attr);
  }
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& attr) override {
    return lib_.ibv_create_qp(pd, &attr);
  }
  ibv_mr* register_memory(ibv_pd* pd, void* address, std::size_t size, int access) override {
    // This form drops the optional flags, such as relaxed ordering, that the kernel does not know.
    return lib_.ibv_reg_mr_iova2(pd, address, size, reinterpret_cast<std::uintptr_t>(address),
                                 static_cast<unsigned>(access));
  }
  int modify_qp(ibv_qp* qp, ibv_qp_attr& attr, int mask) override {
    return lib_.ibv_modify_qp(qp, &attr, mask);
  }

  // These three are inline in the header, and go through the device's own table.
  int post_send(ibv_qp* qp, ibv_send_wr& request) override {
    ibv_send_wr* failed = nullptr;
    return ibv_post_send(qp, &request, &failed);
  }
  int post_receive(ibv_srq* srq, ibv_recv_wr& first, ibv_recv_wr*& refused) override {
    return ibv_post_srq_recv(srq, &first, &refused);
  }
  int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) override {
    return ibv_poll_cq(cq, count, completions);
  }

  void destroy(ibv_context* device) override { lib_.ibv_close_device(device); }
  void destroy(ibv_pd* pd) override { lib_.ibv_dealloc_pd(pd); }
  void destroy(ibv_cq* cq) override { lib_.ibv_destroy_cq(cq); }
  void destroy(ibv_srq* srq) override { lib_.ibv_destroy_srq(srq); }
  void destroy(ibv_qp* qp) override { lib_.ibv_destroy_qp(qp); }
  void destroy(ibv_mr* mr) override { lib_.ibv_dereg_mr(mr); }

 private:
  template <class Visitor>
  void for_each_device(Visitor visit) const {
    int count = 0;
    const std::unique_ptr<ibv_device*, decltype(lib_.ibv_free_device_list)> list(
        lib_.ibv_get_device_list(&count), lib_.ibv_free_device_list);
    for (ibv_device* device : std::span(list.get(), list ? static_cast<std::size_t>(count) : 0)) {
      visit(device);
    }
  }

  Imports lib_;
};

}  // namespace

std::unique_ptr<Verbs> load_verbs() {
  return std::make_unique<SystemVerbs>();
}

}  // namespace sharp::verbs
