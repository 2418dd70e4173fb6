#include "prov/objects/domain.hpp"

#include <rdma/fi_atomic.h>
#include <sharp/ext.h>

#include <algorithm>

#include "base/interface_filter.hpp"
#include "prov/attributes.hpp"
#include "prov/coll/requests.hpp"
#include "prov/endpoint/endpoint.hpp"
#include "prov/entry.hpp"
#include "prov/info.hpp"
#include "prov/inner/memory_monitor.hpp"
#include "prov/inner/providers.hpp"
#include "prov/objects/av.hpp"
#include "prov/objects/cntr.hpp"
#include "prov/objects/cq.hpp"
#include "prov/objects/mr.hpp"
#include "prov/objects/poll_set.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {

Domain::Domain(Fabric& fabric, const fi_info* info, void* context)
    : Shared("domain", "endpoints, AVs, CQs, counters and memory regions"),
      fabric_(fabric),
      settings_(current_settings()),
      tracer_(platform(), settings_.trace) {
  set_table(ops, [](fi_ops_domain& t) {
    t.av_open = Method<&Domain::open_av>::call;
    t.cq_open = Method<&Domain::open_cq>::call;
    t.endpoint = Method<&Domain::open_endpoint>::call;
    t.query_collective = Function<query_collective>::call;
    t.scalable_ep = unsupported;
    t.cntr_open = Method<&Domain::open_counter>::call;
    t.poll_open = Method<&Domain::open_poll_set>::call;
    t.stx_ctx = unsupported;
    t.srx_ctx = unsupported;
    t.query_atomic = Method<&Domain::query_atomic>::call;
  });
  fid = {FI_CLASS_DOMAIN, context, fid_ops<Domain>()};
  MemoryRegion::install_table(*this);

  const InnerMatch match = find_inner_to_open(settings_, info, "fi_domain");
  settings_.peer_provider = match.provider.name();
  const bool is_automatic =
      info->domain_attr != nullptr && wants_automatic_progress(*info->domain_attr);
  lock_ = std::make_shared<DomainLock>(is_automatic || info->domain_attr == nullptr ||
                                       info->domain_attr->threading != FI_THREAD_DOMAIN);

  fi_info& inner_info = *match.entries.front();
  allows_remote_access_ = (match.caps & (FI_RMA | FI_ATOMIC)) != 0;
  binds_regions_ = (inner_info.domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
  addr_format_ = inner_info.addr_format;
  const bool is_native = is_native_fabric(inner_info);
  if (is_native && !asks_for_lanes(settings_)) settings_.verbs.use = verbs::Use::beside_fabric;
  const InnerProvider::Scope scope(match.provider);
  inner_fabric_ = open_inner<fid_fabric>("fi_fabric", fi_fabric, inner_info.fabric_attr);
  // Collectives send nothing through rxm that is long enough to be registered.
  const bool wants_cache =
      (is_native || (match.caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)) != 0) &&
      settings_.verbs.cache_bytes > 0;
  const auto open = [&] {
    return open_domain_keeping_hooks(*inner_fabric_, inner_info, match.provider.name(),
                                     wants_cache);
  };
  inner_domain_ = match.provider.name() == "verbs;ofi_rxm"
                      ? verbs_under_rxm_.open_domain(*inner_info.fabric_attr, open)
                      : open();
  platform().inform(fmt::format("the inner provider is {} on {}", match.provider.name(),
                                inner_info.domain_attr->name));
  if (is_automatic) {
    progress_thread_ = std::make_unique<ProgressThread>(*lock_, settings_.progress_cores);
  }
}

int Domain::control(int command, void* argument) {
  if (command != SHARP_DOMAIN_LIMIT_PORTS && command != SHARP_DOMAIN_PREFER_ADDRESS) {
    return -FI_ENOSYS;
  }
  require_argument(argument, "fi_control", "arg");
  const auto* text = static_cast<const char*>(argument);
  const std::scoped_lock lock(*lock_);
  if (command == SHARP_DOMAIN_LIMIT_PORTS) {
    limit_ports(text);
  } else if (const std::optional<Subnet> subnet = parse_subnet(text)) {
    preferred_address_ = subnet->address;
  } else {
    refuse(FI_EINVAL, "fi_control: SHARP_DOMAIN_PREFER_ADDRESS takes an IP address");
  }
  return 0;
}

void Domain::limit_ports(const char* list) {
  const Setting& setting =
      *std::ranges::find(setting_table(), std::string_view("verbs_ports"), &Setting::name);
  Settings parsed;
  if (!setting.parse(list, parsed)) {
    refuse(FI_EINVAL, "fi_control: SHARP_DOMAIN_LIMIT_PORTS takes a list of DEVICE[:PORT]");
  }
  settings_.verbs.candidates = parsed.verbs.ports;
}

int Domain::open_av(fi_av_attr* attr, fid_av** av, void* context) {
  require_argument(attr, "fi_av_open", "attr");
  require_argument(av, "fi_av_open", "av");
  const std::scoped_lock lock(*lock_);
  *av = new AddressVector(*this, *attr, context);
  if (attr->type == FI_AV_UNSPEC) attr->type = FI_AV_TABLE;
  return 0;
}

int Domain::open_cq(fi_cq_attr* attr, fid_cq** cq, void* context) {
  require_argument(attr, "fi_cq_open", "attr");
  require_argument(cq, "fi_cq_open", "cq");
  *cq = new CompletionQueue(*this, *attr, context);
  return 0;
}

int Domain::open_counter(fi_cntr_attr* attr, fid_cntr** counter, void* context) {
  require_argument(attr, "fi_cntr_open", "attr");
  require_argument(counter, "fi_cntr_open", "cntr");
  *counter = new Counter(*this, *attr, context);
  return 0;
}

int Domain::open_poll_set(fi_poll_attr* /*attr*/, fid_poll** set) {
  require_argument(set, "fi_poll_open", "pollset");
  *set = new PollSet(*this);
  return 0;
}

int Domain::open_endpoint(fi_info* info, fid_ep** ep, void* context) {
  require_argument(info, "fi_endpoint", "info");
  require_argument(ep, "fi_endpoint", "ep");
  const std::scoped_lock lock(*lock_);
  *ep = new Endpoint(*this, info, context);
  return 0;
}

int Domain::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr,
                         std::uint64_t flags) const {
  require_argument(attr, "fi_query_atomic", "attr");
  const std::scoped_lock lock(*lock_);
  return fi_query_atomic(inner_domain_.get(), datatype, op, attr, flags);
}

}  // namespace sharp::prov
