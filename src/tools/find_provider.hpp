#pragma once

namespace sharp::tools {

// Adds the provider that was built or installed with this program to FI_PROVIDER_PATH, unless that
// names one already. Call it before any other thread starts, and before libfabric does.
void add_provider_to_path();

}  // namespace sharp::tools
