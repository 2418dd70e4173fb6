#include "prov/info.hpp"

#include <fmt/format.h>
#include <rdma/providers/fi_prov.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <set>
#include <string>

#include "base/digest.hpp"
#include "base/parse.hpp"
#include "prov/abi.hpp"
#include "prov/attributes.hpp"
#include "prov/inner/entry_choice.hpp"
#include "prov/inner/providers.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

// MPI libraries that have such a setting list all providers, and filter the list themselves.
constexpr std::array kProviderSettingsOfMpi{
    "OMPI_MCA_mtl_ofi_provider_include", "OMPI_MCA_btl_ofi_provider_include",
    "OMPI_MCA_opal_common_ofi_provider_include", "MPIR_CVAR_OFI_USE_PROVIDER"};

// A list that starts with ^ names those to leave out.
bool selects_sharp(const char* list) {
  if (list == nullptr || *list == '^') return false;
  std::string names = list;
  std::ranges::replace(names, ';', ',');
  return std::ranges::count(split(names, ','), kProviderName) > 0;
}

bool is_selected_by_settings() {
  char* filter = nullptr;
  fi_param_get_str(nullptr, "provider", &filter);
  return selects_sharp(filter) ||
         std::ranges::any_of(kProviderSettingsOfMpi, [](const char* variable) {
           return selects_sharp(std::getenv(variable));  // NOLINT(*-mt-unsafe)
         });
}

bool asks_for_sharp(const fi_info& hints, std::uint64_t caps) {
  return (caps & FI_COLLECTIVE) != 0 || selects_sharp(hints.fabric_attr->prov_name) ||
         is_selected_by_settings();
}

// libfabric checks these for an ordinary query, but not for one that includes hidden providers.
bool has_names(const fi_info& entry, const fi_info& hints) {
  const auto matches = [](const char* name, const char* wanted) {
    return wanted == nullptr || (name != nullptr && ::strcasecmp(name, wanted) == 0);
  };
  return matches(entry.domain_attr->name, hints.domain_attr->name) &&
         matches(entry.fabric_attr->name, hints.fabric_attr->name);
}

// rxm lists each domain and address several times. Only the first, and best, could be found again
// at open, so this digest identifies the repeats.
std::uint64_t place_of(const fi_info& entry) {
  return Digest()
      .add(entry.domain_attr->name != nullptr ? entry.domain_attr->name : "")
      .add(Bytes(static_cast<const std::byte*>(entry.src_addr), entry.src_addrlen))
      .value();
}

std::optional<InnerMatch> search(const Settings& settings, const Location& where,
                                 const fi_info& hints) {
  const EntryChoice choice(settings.iface);
  std::vector<std::string> passed_over;
  for (const std::string& name : providers_to_try(settings.peer_provider, hints)) {
    const InnerProvider provider(name);
    std::string reason = "it lists no endpoint here that has what is needed";
    for (const std::uint64_t caps : capability_choices(hints)) {
      std::vector<InfoPtr> entries = provider.query(where, *make_inner_hints(hints, caps));
      std::set<std::uint64_t> places;
      std::erase_if(entries, [&](const InfoPtr& entry) {
        const bool usable = suits_collectives(*entry, hints) && really_offers(*entry, caps) &&
                            has_names(*entry, hints);
        return !usable || !places.insert(place_of(*entry)).second;
      });
      if (entries.empty()) continue;
      reason = settings.peer_provider.empty() ? reason_to_pass_over(entries) : "";
      // It runs on ordinary NICs, and cannot be held to an interface or an address.
      if (reason.empty() && settings.peer_provider.empty() && name == "psm3" &&
          (where.node != nullptr ||
           (!settings.iface.empty() && !choice.names_domain_of(*entries.front())))) {
        reason = "an interface or an address has been asked for";
      }
      if (!reason.empty()) break;
      choice.apply(entries);
      if (!entries.empty()) {
        return InnerMatch{provider, std::move(entries), caps, std::move(passed_over)};
      }
      reason = "FI_SHARP_IFACE leaves none of its domains";
    }
    passed_over.push_back(fmt::format("not {}: {}", name, reason));
  }
  return std::nullopt;
}

// All that FI_SHARP_IFACE could name.
std::vector<std::string> list_places(const std::string& named_provider, const fi_info& hints) {
  const EntryChoice choice("");
  std::vector<std::string> places;
  for (const std::string& name : providers_to_try(named_provider, hints)) {
    Settings settings;
    settings.peer_provider = name;
    const std::optional<InnerMatch> match = search(settings, {}, hints);
    if (!match || (named_provider.empty() && !reason_to_pass_over(match->entries).empty())) {
      continue;
    }
    for (const InfoPtr& entry : match->entries) {
      const std::string place = choice.name_for_user(*entry);
      if (!place.empty() && std::ranges::count(places, place) == 0) places.push_back(place);
    }
  }
  return places;
}

// When a search has failed, warns if a setting would fail any search.
void blame_settings(const Settings& settings) {
  const InfoPtr anything = duplicate(nullptr);
  anything->mode = FI_CONTEXT | FI_CONTEXT2;
  Settings provider_only;
  provider_only.peer_provider = settings.peer_provider;
  if (!settings.peer_provider.empty() && !search(provider_only, {}, *anything)) {
    warn_once(fmt::format(
        "FI_SHARP_PEER_PROVIDER=\"{}\" is not valid: it takes a provider that offers "
        "tagged FI_EP_RDM endpoints here, which `fi_info -t FI_EP_RDM -c FI_TAGGED` lists",
        settings.peer_provider));
  } else if (!settings.iface.empty() && !search(settings, {}, *anything)) {
    warn_once(describe_unusable("FI_SHARP_IFACE", settings.iface,
                                list_places(settings.peer_provider, *anything)));
  }
}

// The inner entries behind those that sharp lists for `hints`. Throws Declined.
InnerMatch find_inner(const Settings& settings, const Location& where, const fi_info& hints) {
  check_hints(hints);
  if (std::optional<InnerMatch> match = search(settings, where, hints)) return std::move(*match);
  blame_settings(settings);
  throw Declined(FI_ENODATA, "no inner provider offers these attributes");
}

// The same for a program that has no use for sharp's warnings.
InnerMatch find_inner_quietly(const Location& where, const fi_info& hints) try {
  check_hints(hints);
  std::optional<InnerMatch> match = search(read_settings(platform()), where, hints);
  if (!match) throw Declined(FI_ENODATA, "no inner provider offers these attributes");
  return std::move(*match);
} catch (const Error& error) {
  throw Declined(FI_ENODATA, "{}", error.what());
}

}  // namespace

InnerMatch find_inner_to_open(const Settings& settings, const fi_info* info, const char* call) {
  if (info == nullptr) refuse(FI_EINVAL, "{}: info is null", call);
  try {
    return find_inner(settings, {}, *duplicate(info));
  } catch (const Declined& answer) {
    refuse(FI_EINVAL, "{}: {}", call, answer.what());
  }
}

Finding describe_provider(const std::string& chosen, const fi_info& info) {
  const Settings settings = current_settings();
  if (!settings.peer_provider.empty()) {
    return {"provider", chosen, "FI_SHARP_PEER_PROVIDER names it"};
  }
  // `info` names a domain, which rules out the others before their own reasons show.
  const InfoPtr hints = duplicate(nullptr);
  hints->caps = info.caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->mr_mode = info.domain_attr->mr_mode;
  const std::optional<InnerMatch> usual = search(settings, {}, *hints);
  if (usual && usual->provider.name() != chosen) {
    return {"provider", chosen,
            fmt::format("the program's address or hints rule out {}", usual->provider.name())};
  }
  std::vector<std::string> reasons{"it is the first of the defaults that works"};
  if (usual) reasons.insert(reasons.end(), usual->passed_over.begin(), usual->passed_over.end());
  return {"provider", chosen, fmt::to_string(fmt::join(reasons, "; "))};
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** info) {
  const Location where{node, service, flags};
  if (const InnerProvider* inner = InnerProvider::current()) {
    return inner->stand_in_get_info(version, where, hints, info);
  }
  // Nothing is gained by layering a utility provider on this one, and it is no offload provider.
  if ((flags & (abi::kCoreProvidersOnly | abi::kOffloadProvidersOnly)) != 0) return -FI_ENODATA;

  const InfoPtr wanted = duplicate(hints);
  const std::uint64_t caps = wanted->caps | wanted->tx_attr->caps | wanted->rx_attr->caps;
  // A program that has asked neither for sharp nor for collectives must not end up sending its
  // messages through it. If it names no capability, as fi_info does, it is shown only collectives.
  const bool only_lists = !asks_for_sharp(*wanted, caps);
  if (only_lists && caps != 0) {
    throw Declined(FI_ENODATA, "the program has asked neither for sharp nor for FI_COLLECTIVE");
  }
  if (only_lists) wanted->caps = FI_COLLECTIVE;
  InnerMatch match = only_lists ? find_inner_quietly(where, *wanted)
                                : find_inner(current_settings(), where, *wanted);
  for (const InfoPtr& entry : match.entries) present(*entry, *wanted, match.caps, version);
  *info = publish(std::move(match.entries));
  return 0;
}

}  // namespace sharp::prov
