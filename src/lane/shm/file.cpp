#include "lane/shm/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/platform.hpp"

namespace sharp::shm {

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  return size;
}

std::size_t round_to_pages(std::size_t size) {
  return (size + page_size() - 1) & ~(page_size() - 1);
}

std::size_t size_of(const Descriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw system_error("cannot size shared memory", errno);
  return static_cast<std::size_t>(status.st_size);
}

Descriptor create_file(const char* name, std::size_t size) {
  // Growing a file past this limit raises SIGXFSZ, which would kill the host program.
  size = std::min(size, resource_limit(RLIMIT_FSIZE));
  size -= size % page_size();
  if (size <= page_size()) {
    throw Error(Status::no_memory, "ulimit -f leaves no room for shared memory");
  }

  Descriptor file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) throw system_error("cannot create shared memory", errno);
  // With its size sealed, no process can pull pages from under another's mapping.
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    throw system_error("cannot size shared memory", errno);
  }
  return file;
}

Mapping map_file(const Descriptor& file, std::size_t offset, std::size_t size, int protection) {
  void* start =
      ::mmap(nullptr, size, protection, MAP_SHARED, file.get(), static_cast<off_t>(offset));
  if (start == MAP_FAILED) throw system_error("cannot map shared memory", errno);
  return {static_cast<std::byte*>(start), Unmap{size}};
}

}  // namespace sharp::shm
