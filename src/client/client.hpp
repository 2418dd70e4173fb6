#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_collective.h>
#include <sharp/ext.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/entry_preference.hpp"
#include "client/rendezvous.hpp"
#include "client/wait.hpp"

// Opens an endpoint, joins groups and posts collectives, on any provider.
namespace sharp::client {

// Throws std::runtime_error for a negative result, and otherwise returns it.
ssize_t check(ssize_t result, std::string_view call);

struct Closer {
  void operator()(auto* object) const { fi_close(&object->fid); }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class Handle>
using Open = std::unique_ptr<Handle, Closer>;

// `call` receives the pointer through which libfabric returns the handle.
template <class Handle, class Call>
Open<Handle> open(std::string_view name, Call call) {
  Handle* handle = nullptr;
  check(call(&handle), name);
  return Open<Handle>(handle);
}

// Repeats `call` while it returns -FI_EAGAIN, with `poll` in between. Returns false if the deadline
// passes first, and throws if the call fails.
bool post(std::string_view name, auto&& call, auto&& poll, auto&& deadline) {
  const auto is_posted = [&] {
    const ssize_t result = call();
    return result != -FI_EAGAIN && check(result, name) == 0;
  };
  return poll_until(is_posted, poll, deadline);
}

// Calls the fi_ function that `call.coll` selects. `desc` covers both buffers.
ssize_t start_collective(fid_ep* ep, const sharp_call& call, std::uint64_t flags = 0,
                         void* desc = nullptr);

// Null if the endpoint is not sharp's.
const sharp_ops_ep* extension_of(fid_ep& ep);

using Name = Blob;  // An endpoint's address, from fi_getname.

struct Group {
  fi_addr_t address() const { return fi_mc_addr(handle.get()); }

  Open<fid_av_set> set;  // Null on sharp. Other providers' groups go on using their set.
  Open<fid_mc> handle;
  std::vector<fi_addr_t> members;  // By rank.
};

struct Client;

struct ClientOptions {
  std::string provider = "sharp";
  std::string node{};  // The local address. Empty leaves it to the provider.
  EntryPreference preference{};
  std::uint64_t caps = FI_MSG | FI_COLLECTIVE;
  int mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_cq_format cq_format = FI_CQ_FORMAT_CONTEXT;
  std::uint64_t cq_bind_flags = FI_TRANSMIT | FI_RECV;
  bool bind_eq = true;
  fi_progress progress = FI_PROGRESS_MANUAL;
  fi_wait_obj wait = FI_WAIT_NONE;  // Of the CQ.
  std::string fabric{};
  std::string domain{};
  std::function<void(Client&)> before_enable{};
  bool is_guest = false;  // For a plugin: loads sharp itself if libfabric does not offer it.
};

bool is_offered(const ClientOptions& options);
// The list from fi_getinfo. Throws if it is empty.
Open<fi_info> find_entries(const ClientOptions& options);

// An enabled endpoint with one AV, CQ and EQ. The members close in reverse order.
struct Client {
  explicit Client(const ClientOptions& options);

  Name name() const;
  fi_addr_t insert(const Name& name) const;
  // Returns the name's address, and inserts it only the first time.
  fi_addr_t resolve(const Name& name) const;
  // Collective. Resolves the names of all ranks in rank order, and returns them.
  std::vector<Name> exchange_names(Rendezvous& rendezvous) const {
    std::vector<Name> names = rendezvous.allgather(name());
    for (const Name& each : names) resolve(each);
    return names;
  }
  Open<fid_av_set> make_set(fi_av_set_attr attr) const;
  Open<fid_av_set> make_set(std::span<const fi_addr_t> members, std::string_view key = {}) const;

  // Joins the group of these endpoints, ranked in this order. Returns nothing if the time runs out,
  // and throws Error if the join fails. `while_waiting` runs between polls of the EQ, with no lock
  // held, and may give up by throwing; for providers other than sharp it must poll the CQ. Threads
  // may join at once, and `key` then keeps apart their joins of the same members.
  std::optional<Group> join(std::span<const Name> names, Seconds timeout,
                            const std::function<void()>& while_waiting,
                            std::string_view key = {}) const;

  // For a message about a join that has timed out: this endpoint's address and interface, some of
  // the other members' addresses, and what to change.
  std::string describe_unreached(std::span<const Name> names) const;

  Open<fid_mr> register_memory(MutableBytes memory, std::uint64_t access, std::uint64_t key) const;
  const sharp_ops_ep* extension() const { return extension_of(*ep); }

  Open<fi_info> info;
  Open<fid_fabric> fabric;
  Open<fid_eq> eq;
  Open<fid_domain> domain;
  Open<fid_av> av;
  Open<fid_cq> cq;
  std::vector<Open<fid_cntr>> counters;  // For before_enable to add to.
  Open<fid_ep> ep;

 private:
  void deliver_event() const;

  bool is_sharp_;
  mutable std::mutex mutex_;  // For the EQ and the members below.
  mutable std::map<std::string, fi_addr_t, std::less<>> resolved_;
  // The contexts of joins. One that was given up stays, since its event may still arrive.
  mutable std::list<Completion> joins_;
};

}  // namespace sharp::client
