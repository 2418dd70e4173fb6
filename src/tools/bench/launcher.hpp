#pragma once

#include <cstddef>
#include <functional>

namespace sharp::bench {

// Runs `rank_main` in a child process for each rank. Returns 0 if all do; otherwise stops the rest
// and returns 1. With `bind`, each gets a core to itself if there are enough.
int launch(std::size_t ranks, bool bind, const std::function<int(std::size_t rank)>& rank_main);

}  // namespace sharp::bench
