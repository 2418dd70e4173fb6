#include "client/client.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/providers/fi_prov.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "base/address_format.hpp"
#include "base/interface_choice.hpp"
#include "client/find_provider.hpp"

namespace sharp::client {
namespace {

constexpr std::uint32_t kApiVersion = FI_VERSION(1, 17);

const fi_provider& load_own_provider() {
  const std::string path = find_own_provider();
  if (path.empty()) {
    throw std::runtime_error(
        "libsharp-fi.so is not where it was installed; set FI_PROVIDER_PATH to its folder");
  }
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "fi_prov_ini") : nullptr;
  if (entry == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(*-mt-unsafe)
  const fi_provider* provider = reinterpret_cast<fi_provider* (*)()>(entry)();
  if (provider == nullptr) throw std::runtime_error(path + " could not start");
  return *provider;
}

const fi_provider& own_provider() {
  static const fi_provider& provider = load_own_provider();
  return provider;
}

// A plugin cannot rely on FI_PROVIDER and FI_PROVIDER_PATH: its host process may have set them for
// its own purposes, and libfabric reads them only once. So if libfabric does not offer sharp, this
// calls the provider that was built or installed with the plugin, and throws if it cannot be
// loaded.
int get_sharp_info(const char* node, std::uint64_t flags, const fi_info& hints, fi_info** info) {
  if (fi_getinfo(kApiVersion, node, nullptr, flags, &hints, info) == 0) return 0;
  const int result = own_provider().getinfo(kApiVersion, node, nullptr, flags, &hints, info);
  for (fi_info* entry = result == 0 ? *info : nullptr; entry != nullptr; entry = entry->next) {
    entry->fabric_attr->api_version = kApiVersion;
  }
  return result;
}

// libfabric fills in an entry's provider name, so an entry without one came from own_provider().
int open_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  if (attr->prov_name != nullptr) return fi_fabric(attr, fabric, context);
  const int result = own_provider().fabric(attr, fabric, context);
  if (result == 0) (*fabric)->api_version = attr->api_version;
  return result;
}

// These have no IP addresses, and shm would take a host's address for the name of every endpoint.
bool takes_no_node(const ClientOptions& options) {
  constexpr std::array kProviders{"shm", "efa", "cxi", "opx", "psm3"};
  const char* inner = std::getenv("FI_SHARP_PEER_PROVIDER");  // NOLINT(concurrency-mt-unsafe)
  return options.provider == "sharp" && inner != nullptr &&
         std::ranges::any_of(kProviders,
                             [&](const char* name) { return ::strcasecmp(inner, name) == 0; });
}

int get_info(const ClientOptions& options, fi_info** info) {
  const Open<fi_info> hints(fi_allocinfo());
  hints->caps = options.caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->data_progress = options.progress;
  hints->domain_attr->mr_mode = options.mr_mode;
  if (!options.fabric.empty()) hints->fabric_attr->name = ::strdup(options.fabric.c_str());
  if (!options.domain.empty()) hints->domain_attr->name = ::strdup(options.domain.c_str());
  hints->fabric_attr->prov_name = ::strdup(options.provider.c_str());
  const char* node =
      options.node.empty() || takes_no_node(options) ? nullptr : options.node.c_str();
  const std::uint64_t flags = node != nullptr ? FI_SOURCE : 0;
  return options.is_guest ? get_sharp_info(node, flags, *hints, info)
                          : fi_getinfo(kApiVersion, node, nullptr, flags, hints.get(), info);
}

// For the functions whose last two parameters are the new handle and a context.
template <class Handle>
Open<Handle> create(std::string_view name, auto function, auto... arguments) {
  return open<Handle>(name, [&](auto out) { return function(arguments..., out, nullptr); });
}

}  // namespace

Open<fi_info> find_entries(const ClientOptions& options) {
  const char* purpose = (options.caps & FI_COLLECTIVE) != 0 ? "collectives" : "messages";
  return open<fi_info>(fmt::format("fi_getinfo for {} on \"{}\"", purpose, options.provider),
                       [&](auto out) { return get_info(options, out); });
}

bool is_offered(const ClientOptions& options) {
  fi_info* info = nullptr;
  const int result = get_info(options, &info);
  fi_freeinfo(info);
  return result == 0;
}

ssize_t check(ssize_t result, std::string_view call) {
  if (result < 0) {
    throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(static_cast<int>(-result))));
  }
  return result;
}

ssize_t start_collective(fid_ep* ep, const sharp_call& call, std::uint64_t flags, void* desc) {
  const auto& [group, coll, type, op, root, in, out, count, context] = call;
  switch (coll) {
    case FI_BARRIER:
      return flags == 0 ? fi_barrier(ep, group, context) : fi_barrier2(ep, group, flags, context);
    case FI_BROADCAST: return fi_broadcast(ep, out, count, desc, group, root, type, flags, context);
    case FI_ALLTOALL:
      return fi_alltoall(ep, in, count, desc, out, desc, group, type, flags, context);
    case FI_ALLREDUCE:
      return fi_allreduce(ep, in, count, desc, out, desc, group, type, op, flags, context);
    case FI_ALLGATHER:
      return fi_allgather(ep, in, count, desc, out, desc, group, type, flags, context);
    case FI_REDUCE_SCATTER:
      return fi_reduce_scatter(ep, in, count, desc, out, desc, group, type, op, flags, context);
    case FI_REDUCE:
      return fi_reduce(ep, in, count, desc, out, desc, group, root, type, op, flags, context);
    case FI_SCATTER:
      return fi_scatter(ep, in, count, desc, out, desc, group, root, type, flags, context);
    case FI_GATHER:
      return fi_gather(ep, in, count, desc, out, desc, group, root, type, flags, context);
  }
  return -FI_EINVAL;
}

Client::Client(const ClientOptions& options)
    : info(find_entries(options)), is_sharp_(options.provider == "sharp") {
  fi_info* entries = info.get();
  const std::optional<IpAddress> preferred = options.preference.apply(entries);
  static_cast<void>(info.release());  // It is still in the list.
  info.reset(entries);

  fi_eq_attr eq_attr{};
  fi_av_attr av_attr{};
  av_attr.type = FI_AV_TABLE;
  fi_cq_attr cq_attr{};
  cq_attr.format = options.cq_format;
  cq_attr.wait_obj = options.wait;

  fabric = create<fid_fabric>("fi_fabric", open_fabric, info->fabric_attr);
  eq = create<fid_eq>("fi_eq_open", fi_eq_open, fabric.get(), &eq_attr);
  domain = create<fid_domain>("fi_domain", fi_domain, fabric.get(), info.get());
  if (preferred && is_sharp_) {  // An older release refuses this, and does without.
    std::string address = SocketAddress::ip(*preferred, 0).host_text();
    fi_control(&domain->fid, SHARP_DOMAIN_PREFER_ADDRESS, address.data());
  }
  av = create<fid_av>("fi_av_open", fi_av_open, domain.get(), &av_attr);
  cq = create<fid_cq>("fi_cq_open", fi_cq_open, domain.get(), &cq_attr);
  ep = create<fid_ep>("fi_endpoint", fi_endpoint, domain.get(), info.get());

  if (options.bind_eq) check(fi_ep_bind(ep.get(), &eq->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(ep.get(), &av->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(ep.get(), &cq->fid, options.cq_bind_flags), "fi_ep_bind");
  if (options.before_enable) options.before_enable(*this);
  check(fi_enable(ep.get()), "fi_enable");
}

Name Client::name() const {
  Name name(256);
  std::size_t size = name.size();
  check(fi_getname(&ep->fid, name.data(), &size), "fi_getname");
  name.resize(size);
  return name;
}

fi_addr_t Client::insert(const Name& name) const {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(av.get(), name.data(), 1, &address, 0, nullptr);
  check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
  return address;
}

fi_addr_t Client::resolve(const Name& name) const {
  const std::string_view text(reinterpret_cast<const char*>(name.data()), name.size());
  const std::scoped_lock lock(mutex_);
  if (const auto known = resolved_.find(text); known != resolved_.end()) return known->second;
  return resolved_.emplace(text, insert(name)).first->second;
}

Open<fid_av_set> Client::make_set(fi_av_set_attr attr) const {
  return create<fid_av_set>("fi_av_set", fi_av_set, av.get(), &attr);
}

Open<fid_av_set> Client::make_set(std::span<const fi_addr_t> members, std::string_view key) const {
  std::vector<std::uint8_t> key_bytes(key.begin(), key.end());
  fi_av_set_attr attr{};
  attr.count = members.size();
  // The built-in collectives of libfabric 1.17 cannot start from an empty set.
  attr.start_addr = attr.end_addr = members.empty() ? FI_ADDR_NOTAVAIL : members.front();
  attr.stride = 1;
  attr.comm_key = key.empty() ? nullptr : key_bytes.data();
  attr.comm_key_size = key.size();
  Open<fid_av_set> set = make_set(attr);
  for (std::size_t rank = 1; rank < members.size(); ++rank) {
    check(fi_av_set_insert(set.get(), members[rank]), "fi_av_set_insert");
  }
  return set;
}

std::optional<Group> Client::join(std::span<const Name> names, Seconds timeout,
                                  const std::function<void()>& while_waiting,
                                  std::string_view key) const {
  Group group;
  for (const Name& member : names) group.members.push_back(resolve(member));
  group.set = make_set(group.members, key);
  fi_addr_t parent = FI_ADDR_NOTAVAIL;
  check(fi_av_set_addr(group.set.get(), &parent), "fi_av_set_addr");
  std::unique_lock lock(mutex_);
  const auto joined = joins_.emplace(joins_.end());
  lock.unlock();
  group.handle = open<fid_mc>("fi_join_collective", [&](auto out) {
    return fi_join_collective(ep.get(), parent, group.set.get(), 0, out, joined->context());
  });
  if (is_sharp_) group.set.reset();

  const auto poll = [&] {
    while_waiting();
    deliver_event();
  };
  if (!wait(*joined, poll, Deadline(timeout))) return std::nullopt;
  lock.lock();
  std::list<Completion> finished;
  finished.splice(finished.end(), joins_, joined);
  finished.front().throw_if_failed();
  return group;
}

std::string Client::describe_unreached(std::span<const Name> names) const {
  constexpr std::size_t kMostNamed = 4;
  const auto host_of = [&](const Name& member) {
    const std::optional<SocketAddress> socket = socket_of(member, info->addr_format);
    return socket ? socket->host_text() : print_name(*av, member);
  };
  const Name own = name();
  std::vector<std::string> others;
  for (const Name& member : names) {
    if (member == own || others.size() == kMostNamed) continue;
    const std::string host = host_of(member);
    if (std::ranges::count(others, host) == 0) others.push_back(host);
  }
  const std::optional<SocketAddress> socket = socket_of(own, info->addr_format);
  return fmt::format("this rank has {}, and others have {}; check FI_SHARP_IFACE",
                     socket ? describe_own_address(socket->host())
                            : fmt::format("{} on {}", host_of(own), info->domain_attr->name),
                     fmt::join(others, ", "));
}

void Client::deliver_event() const {
  const std::scoped_lock lock(mutex_);
  const auto join_of = [&](void* context, bool ends_join) {
    const auto found = std::ranges::find(joins_, context, &Completion::context);
    if (ends_join && found != joins_.end()) return found;
    throw std::runtime_error("a join must end with FI_JOIN_COMPLETE and its context");
  };
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  const ssize_t result = fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0);
  if (result == -FI_EAGAIN) return;
  ErrorData data{};
  fi_eq_err_entry failure{};
  failure.err_data = data.data();
  failure.err_data_size = data.size();
  if (result == -FI_EAVAIL) {
    if (fi_eq_readerr(eq.get(), &failure, 0) <= 0) return;  // Its group has just been closed.
    const char* reason = fi_eq_strerror(eq.get(), failure.prov_errno, failure.err_data, nullptr, 0);
    join_of(failure.context, true)->fail(failure.err, reason);
  } else if (check(result, "fi_eq_read") > 0) {
    join_of(entry.context, event == FI_JOIN_COMPLETE)->succeed(0);
  }
}

Open<fid_mr> Client::register_memory(MutableBytes memory, std::uint64_t access,
                                     std::uint64_t key) const {
  return create<fid_mr>("fi_mr_reg", fi_mr_reg, domain.get(), memory.data(), memory.size(), access,
                        0U, key, 0U);
}

const sharp_ops_ep* extension_of(fid_ep& ep) {
  void* ops = nullptr;
  return fi_open_ops(&ep.fid, SHARP_OPS_EP, 0, &ops, nullptr) == 0 ? static_cast<sharp_ops_ep*>(ops)
                                                                   : nullptr;
}

}  // namespace sharp::client
