#pragma once

#include <rdma/fabric.h>

#include <string_view>

#include "prov/ownership.hpp"

namespace sharp::prov {

// Opens a domain of another provider, and keeps that from displacing anybody's memory hooks.
//
// A provider that caches registrations starts libfabric's memory monitor with its first domain, and
// the default monitor patches munmap over whatever hook is there. So unless the program has chosen
// a monitor that patches nothing, libfabric is first given one that reads the process's UnmapLog.
// Where there is no such log, or the cache is not wanted, that monitor does not start, and verbs
// does without a cache.
Owned<fid_domain> open_domain_keeping_hooks(fid_fabric& fabric, fi_info& info,
                                            std::string_view provider, bool wants_cache);

}  // namespace sharp::prov
