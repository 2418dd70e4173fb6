#include "prov/inner/inner.hpp"

#include <strings.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "prov/abi.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

const InnerProvider*& innermost_scope() {
  thread_local const InnerProvider* provider = nullptr;
  return provider;
}

// fi_freeinfo frees the name, so it has to come from malloc.
void set_provider_name(fi_info& info, const char* name) {
  char* copy = name != nullptr ? ::strdup(name) : nullptr;
  if (name != nullptr && copy == nullptr) throw std::bad_alloc();
  std::free(std::exchange(info.fabric_attr->prov_name, copy));  // NOLINT(*-no-malloc)
}

std::vector<InfoPtr> query_named(const std::string& name, std::uint32_t version,
                                 const Location& where, fi_info& hints, bool even_hidden = true) {
  set_provider_name(hints, name.c_str());
  fi_info* list = nullptr;
  const std::uint64_t flags = where.flags | (even_hidden ? abi::kIncludeHidden : 0);
  if (fi_getinfo(version, where.node, where.service, flags, &hints, &list) != 0) return {};

  std::vector<InfoPtr> entries;
  for (InfoPtr rest(list); rest;) {
    InfoPtr entry = std::exchange(rest, nullptr);
    rest.reset(std::exchange(entry->next, nullptr));
    if (::strcasecmp(entry->fabric_attr->prov_name, name.c_str()) == 0) {
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

}  // namespace

InnerProvider::Scope::Scope(const InnerProvider& inner)
    : outer_(std::exchange(innermost_scope(), &inner)) {}

InnerProvider::Scope::~Scope() {
  innermost_scope() = outer_;
}

InnerProvider::InnerProvider(const std::string& name) : name_(name), opened_as_(name) {
  if (const std::size_t layer = name.find(';'); layer != std::string::npos && is_listed()) {
    core_ = name.substr(0, layer);
    opened_as_ = kProviderName + name.substr(layer);
  }
}

bool InnerProvider::is_listed() {
  static const bool listed = [] {
    const InnerProvider probe(kProviderName);
    const Scope scope(probe);
    query_named(kProviderName, abi::kInnerVersion, {}, *duplicate(nullptr), false);
    return probe.was_asked_;
  }();
  return listed;
}

std::vector<InfoPtr> InnerProvider::query(const Location& where, fi_info& hints) const {
  const Scope scope(*this);
  const bool opens_when_hidden = !core_.empty() || name_.find(';') == std::string::npos;
  return query_named(opened_as_, abi::kInnerVersion, where, hints, opens_when_hidden);
}

const InnerProvider* InnerProvider::current() {
  return innermost_scope();
}

int InnerProvider::stand_in_get_info(std::uint32_t version, const Location& where,
                                     const fi_info* hints, fi_info** info) const {
  was_asked_ = true;
  if (core_.empty() || (where.flags & abi::kCoreProvidersOnly) == 0) return -FI_ENODATA;
  const InfoPtr forwarded = duplicate(hints);
  // rxm takes a shared receive queue on tcp, which it knows by the name that we have replaced.
  // Without one, it crashes when it closes a connection that has unread messages.
  if (core_ == "tcp" && forwarded->ep_attr->type == FI_EP_MSG &&
      std::getenv("FI_OFI_RXM_USE_SRX") == nullptr) {  // NOLINT(*-mt-unsafe)
    forwarded->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  }
  *info = publish(query_named(core_, version, where, *forwarded));
  return *info != nullptr ? 0 : -FI_ENODATA;
}

int InnerProvider::stand_in_fabric(const fi_fabric_attr& attr, fid_fabric** fabric,
                                   void* context) const {
  std::string name = core_;
  fi_fabric_attr forwarded = attr;
  forwarded.prov_name = name.data();
  return fi_fabric(&forwarded, fabric, context);
}

InfoPtr duplicate(const fi_info* info) {
  InfoPtr copy(fi_dupinfo(info));
  const InfoPtr blank(fi_allocinfo());
  if (!copy || !blank) throw std::bad_alloc();
  // Hints may leave out any of these.
  if (copy->tx_attr == nullptr) std::swap(copy->tx_attr, blank->tx_attr);
  if (copy->rx_attr == nullptr) std::swap(copy->rx_attr, blank->rx_attr);
  if (copy->ep_attr == nullptr) std::swap(copy->ep_attr, blank->ep_attr);
  if (copy->domain_attr == nullptr) std::swap(copy->domain_attr, blank->domain_attr);
  if (copy->fabric_attr == nullptr) std::swap(copy->fabric_attr, blank->fabric_attr);
  return copy;
}

fi_info* publish(std::vector<InfoPtr> entries) {
  fi_info* list = nullptr;
  fi_info** end = &list;
  for (InfoPtr& entry : entries) {
    set_provider_name(*entry, nullptr);
    *end = entry.release();
    end = &(*end)->next;
  }
  return list;
}

}  // namespace sharp::prov
