#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_collective.h>
#include <sharp/ext.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The libfabric objects that a program needs to call collectives, on any provider.
namespace sharp::client {

// Throws std::runtime_error for a negative result, and otherwise returns it.
ssize_t check(ssize_t result, std::string_view call);

struct Closer {
  void operator()(auto* object) const { fi_close(&object->fid); }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class Handle>
using Open = std::unique_ptr<Handle, Closer>;

// `call` gets the place for the handle.
template <class Handle, class Call>
Open<Handle> open(std::string_view name, Call call) {
  Handle* handle = nullptr;
  check(call(&handle), name);
  return Open<Handle>(handle);
}

inline constexpr std::uint32_t kApiVersion = FI_VERSION(1, 17);

using Name = std::vector<std::byte>;

struct Client;

struct ClientOptions {
  std::string provider = "sharp";
  std::string node{};  // The local address. Empty leaves it to the provider.
  std::uint64_t caps = FI_MSG | FI_COLLECTIVE;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_cq_format cq_format = FI_CQ_FORMAT_CONTEXT;
  std::uint64_t cq_bind_flags = FI_TRANSMIT | FI_RECV;
  bool bind_eq = true;
  fi_progress progress = FI_PROGRESS_MANUAL;
  fi_wait_obj wait = FI_WAIT_NONE;  // Of the CQ.
  std::string fabric{};
  std::string domain{};
  std::function<void(Client&)> before_enable{};
  bool is_guest = false;  // Finds sharp as own_provider.hpp says.
};

bool is_offered(const ClientOptions& options);
// The list from fi_getinfo. Throws if it is empty.
Open<fi_info> find_entries(const ClientOptions& options);

// An enabled endpoint with one AV, CQ and EQ. The members close in reverse order.
struct Client {
  explicit Client(const ClientOptions& options);

  Name name() const;
  fi_addr_t insert(const Name& name) const;
  // Inserts the name unless an earlier call of this has. For one thread at a time.
  fi_addr_t resolve(std::string_view name);
  Open<fid_av_set> make_set(fi_av_set_attr attr) const;
  Open<fid_av_set> make_set(std::span<const fi_addr_t> members, std::string_view key = {}) const;
  // For sharp, which needs neither a parent group nor a set that outlives the call. The join ends
  // with an event on the EQ.
  Open<fid_mc> start_join(std::span<const fi_addr_t> members, void* context,
                          std::string_view key = {}) const;
  // Null if the provider is not sharp.
  const sharp_ops_ep* extension() const;

  Open<fi_info> info;
  Open<fid_fabric> fabric;
  Open<fid_eq> eq;
  Open<fid_domain> domain;
  Open<fid_av> av;
  Open<fid_cq> cq;
  std::vector<Open<fid_cntr>> counters;  // For before_enable to add to.
  Open<fid_ep> ep;

 private:
  std::map<std::string, fi_addr_t, std::less<>> resolved_;
};

}  // namespace sharp::client
