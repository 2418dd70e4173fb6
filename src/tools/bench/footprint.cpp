#include "tools/bench/footprint.hpp"

#include <malloc.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace sharp::tools {
namespace {

// Of a line in /proc/self/status.
std::size_t bytes_under(std::string_view label) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return 1024 * std::stoul(line.substr(label.size()));
  }
  return 0;
}

}  // namespace

std::size_t address_space_in_use() {
  return bytes_under("VmSize:");
}

std::size_t memory_in_use() {
  ::malloc_trim(0);
  std::size_t bytes = bytes_under("RssAnon:") + bytes_under("VmPTE:");
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    struct stat file{};
    if (std::filesystem::read_symlink(entry, ignored).native().starts_with("/memfd:sharp") &&
        ::stat(entry.c_str(), &file) == 0) {
      bytes += 512 * static_cast<std::size_t>(file.st_blocks);
    }
  }
  return bytes;
}

std::size_t heap_allocated() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace sharp::tools
