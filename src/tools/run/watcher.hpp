#pragma once

namespace sharp::tools {

// Names a FIFO to which the interposer writes once MPI starts through it.
inline constexpr const char* kWatcherVariable = "SHARP_RUN_WATCHER";

// Starts a process that says so if this one ends before that has happened, here or in a descendant.
// The interposer cannot, since a static program or a cleared environment keeps it from loading. The
// process is no child of this one, and ends as soon as it knows. Without one, the job runs on.
void start_watcher(const char* program);

}  // namespace sharp::tools
