#pragma once

// MPI libraries, UCX and libfabric learn of unmaps by overwriting the first instructions of the C
// library's mmap, munmap and their kin. The second library to do so silences the first, whose
// registration cache then sends stale pages.
namespace sharp {

// The name of a function that somebody has patched or replaced, or null if there is none. Patches
// are found by comparing the code in memory with the file, so their form does not matter. A
// replaced function counts, since UCX would take over an allocator whose unmaps it cannot see.
// Throws Error.
const char* find_hooked_memory_function();

}  // namespace sharp
