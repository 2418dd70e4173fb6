#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/findings.hpp"
#include "engine/settings.hpp"
#include "prov/inner/inner.hpp"

namespace sharp::prov {

// The provider's fi_getinfo.
int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** info);

struct InnerMatch {
  InnerProvider provider;
  std::vector<InfoPtr> entries;          // Never empty.
  std::uint64_t caps;                    // Those that sharp offers on them.
  std::vector<std::string> passed_over;  // For each provider before it, why it was not taken.
};

// Opening a domain or an endpoint searches again, with the application's fi_info as the hints, for
// the inner entries behind it. Throws Refusal if there are none.
InnerMatch find_inner_to_open(const Settings& settings, const fi_info* info, const char* call);

// Which provider is behind `info`, and why.
Finding describe_provider(const std::string& chosen, const fi_info& info);

}  // namespace sharp::prov
