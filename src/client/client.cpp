#include "client/client.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <strings.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "client/own_provider.hpp"

namespace sharp::client {
namespace {

// The shm provider would take a host's address for the name of every endpoint.
bool runs_on_shm(const ClientOptions& options) {
  const char* inner = std::getenv("FI_SHARP_PEER_PROVIDER");  // NOLINT(concurrency-mt-unsafe)
  return options.provider == "sharp" && inner != nullptr && ::strcasecmp(inner, "shm") == 0;
}

int get_info(const ClientOptions& options, fi_info** info) {
  const Open<fi_info> hints(fi_allocinfo());
  hints->caps = options.caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->data_progress = options.progress;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (!options.fabric.empty()) hints->fabric_attr->name = ::strdup(options.fabric.c_str());
  if (!options.domain.empty()) hints->domain_attr->name = ::strdup(options.domain.c_str());
  hints->fabric_attr->prov_name = ::strdup(options.provider.c_str());
  const char* node = options.node.empty() || runs_on_shm(options) ? nullptr : options.node.c_str();
  const std::uint64_t flags = node != nullptr ? FI_SOURCE : 0;
  return options.is_guest ? get_sharp_info(kApiVersion, node, flags, *hints, info)
                          : fi_getinfo(kApiVersion, node, nullptr, flags, hints.get(), info);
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

Client::Client(const ClientOptions& options) : info(find_entries(options)) {
  fi_eq_attr eq_attr{};
  fi_av_attr av_attr{};
  av_attr.type = FI_AV_TABLE;
  fi_cq_attr cq_attr{};
  cq_attr.format = options.cq_format;
  cq_attr.wait_obj = options.wait;

  fabric =
      open<fid_fabric>("fi_fabric", [&](auto out) { return open_fabric(*info->fabric_attr, out); });
  eq = open<fid_eq>("fi_eq_open",
                    [&](auto out) { return fi_eq_open(fabric.get(), &eq_attr, out, nullptr); });
  domain = open<fid_domain>(
      "fi_domain", [&](auto out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
  av = open<fid_av>("fi_av_open",
                    [&](auto out) { return fi_av_open(domain.get(), &av_attr, out, nullptr); });
  cq = open<fid_cq>("fi_cq_open",
                    [&](auto out) { return fi_cq_open(domain.get(), &cq_attr, out, nullptr); });
  ep = open<fid_ep>("fi_endpoint",
                    [&](auto out) { return fi_endpoint(domain.get(), info.get(), out, nullptr); });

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

fi_addr_t Client::resolve(std::string_view name) {
  if (const auto known = resolved_.find(name); known != resolved_.end()) return known->second;
  const auto bytes = std::as_bytes(std::span(name));
  return resolved_.emplace(name, insert({bytes.begin(), bytes.end()})).first->second;
}

Open<fid_av_set> Client::make_set(fi_av_set_attr attr) const {
  return open<fid_av_set>("fi_av_set",
                          [&](auto out) { return fi_av_set(av.get(), &attr, out, nullptr); });
}

Open<fid_av_set> Client::make_set(std::span<const fi_addr_t> members, std::string_view key) const {
  std::vector<std::uint8_t> key_bytes(key.begin(), key.end());
  fi_av_set_attr attr{};
  attr.count = members.size();
  attr.start_addr = attr.end_addr = FI_ADDR_NOTAVAIL;
  attr.comm_key = key.empty() ? nullptr : key_bytes.data();
  attr.comm_key_size = key.size();
  Open<fid_av_set> set = make_set(attr);
  for (const fi_addr_t member : members) {
    check(fi_av_set_insert(set.get(), member), "fi_av_set_insert");
  }
  return set;
}

Open<fid_mc> Client::start_join(std::span<const fi_addr_t> members, void* context,
                                std::string_view key) const {
  const Open<fid_av_set> set = make_set(members, key);
  return open<fid_mc>("fi_join_collective", [&](auto out) {
    return fi_join_collective(ep.get(), FI_ADDR_NOTAVAIL, set.get(), 0, out, context);
  });
}

const sharp_ops_ep* Client::extension() const {
  void* ops = nullptr;
  return fi_open_ops(&ep->fid, SHARP_OPS_EP, 0, &ops, nullptr) == 0
             ? static_cast<sharp_ops_ep*>(ops)
             : nullptr;
}

}  // namespace sharp::client
