#pragma once

#include "base/findings.hpp"

namespace sharp::prov {

class OwnerEndpoint;

// What sharp_ops_ep.describe reports. It takes the endpoint's lock. Throws Refusal, naming `call`.
Findings findings_of(OwnerEndpoint& endpoint, const char* call);

}  // namespace sharp::prov
