#pragma once

namespace sharp::tools {

// Starts a process that warns if this one ends before MPI has started through the interposer, here
// or in a descendant. The interposer cannot warn of that, since a static program or a cleared
// environment keeps it from loading. The watcher is not a child of this process, and exits as soon
// as either has happened. If it cannot be started, the job runs without it.
void start_watcher(const char* program);

}  // namespace sharp::tools
