#include "prov/interest.hpp"

#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "base/parse.hpp"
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

}  // namespace

Interest interest_of(const fi_info& hints) {
  const std::uint64_t caps = hints.caps | hints.tx_attr->caps | hints.rx_attr->caps;
  if ((caps & FI_COLLECTIVE) != 0 || selects_sharp(hints.fabric_attr->prov_name) ||
      is_selected_by_settings()) {
    return Interest::full;
  }
  return caps == 0 ? Interest::listing : Interest::none;
}

}  // namespace sharp::prov
