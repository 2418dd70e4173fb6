#include "prov/offload/own_endpoint.hpp"

#include <netdb.h>
#include <rdma/fi_cm.h>

#include <array>
#include <cstring>

#include "prov/abi.hpp"
#include "prov/info.hpp"
#include "prov/objects/fabric.hpp"

namespace sharp::prov::offload {
namespace {

// In digits. Empty if the endpoint's name is not a socket address.
std::string host_of(fid_ep& endpoint) {
  sockaddr_storage name{};
  std::size_t size = sizeof name;
  std::array<char, NI_MAXHOST> host{};
  const bool is_found =
      fi_getname(&endpoint.fid, &name, &size) == 0 &&
      ::getnameinfo(reinterpret_cast<sockaddr*>(&name), static_cast<socklen_t>(size), host.data(),
                    host.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return is_found ? host.data() : "";
}

}  // namespace

OwnEndpoint::OwnEndpoint(fid_ep& owner, const fi_info& owner_info, bool has_settings) {
  const InfoPtr hints = duplicate(nullptr);
  hints->caps = FI_COLLECTIVE;
  const std::string host = has_settings ? "" : host_of(owner);
  if (!has_settings && owner_info.domain_attr->name != nullptr) {
    hints->domain_attr->name = ::strdup(owner_info.domain_attr->name);
  }
  fi_info* found = nullptr;
  check_inner(prov::get_info(abi::kInnerVersion, host.empty() ? nullptr : host.c_str(), nullptr,
                             host.empty() ? 0 : FI_SOURCE, hints.get(), &found),
              "fi_getinfo");
  info.reset(found);

  fi_eq_attr eq_attr{};
  fi_av_attr av_attr{};
  fi_cq_attr cq_attr{};
  fabric = open_inner<fid_fabric>("fi_fabric", Fabric::open, info->fabric_attr);
  fabric->api_version = abi::kInnerVersion;
  eq = open_inner<fid_eq>("fi_eq_open", fi_eq_open, fabric.get(), &eq_attr);
  domain = open_inner<fid_domain>("fi_domain", fi_domain, fabric.get(), info.get());
  av = open_inner<fid_av>("fi_av_open", fi_av_open, domain.get(), &av_attr);
  cq = open_inner<fid_cq>("fi_cq_open", fi_cq_open, domain.get(), &cq_attr);
  ep = open_inner<fid_ep>("fi_endpoint", fi_endpoint, domain.get(), info.get());
  check_inner(fi_ep_bind(ep.get(), &eq->fid, 0), "fi_ep_bind");
  check_inner(fi_ep_bind(ep.get(), &av->fid, 0), "fi_ep_bind");
  check_inner(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check_inner(fi_enable(ep.get()), "fi_enable");
}

}  // namespace sharp::prov::offload
