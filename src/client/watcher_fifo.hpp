#pragma once

namespace sharp::client {

// sharp-run puts the path of a FIFO in this variable. The interposer writes to it when MPI starts.
inline constexpr const char* kWatcherVariable = "SHARP_RUN_WATCHER";

}  // namespace sharp::client
