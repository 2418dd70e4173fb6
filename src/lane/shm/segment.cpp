#include "lane/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace sharp::shm {

std::size_t page_size() {
  return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

std::size_t size_of(const Descriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw system_error("cannot size shared memory", errno);
  return static_cast<std::size_t>(status.st_size);
}

Descriptor create_file(const char* name, std::size_t size) {
  // Growing a file past this limit raises SIGXFSZ, which would kill the host program.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0) size = std::min<std::size_t>(size, limit.rlim_cur);
  if (size < page_size()) {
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

Mapping::Mapping(const Descriptor& file) {
  const std::size_t size = size_of(file);
  void* base = ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) throw system_error("cannot map shared memory", errno);
  base_ = {static_cast<std::byte*>(base), Unmap{size}};
  // After mlockall, an accessible mapping would have had every hole filled in at once.
  ::munlock(base, size);
  if (::mprotect(base, size, PROT_READ | PROT_WRITE) != 0) {
    throw system_error("cannot map shared memory", errno);
  }
  ::madvise(base, size, MADV_DONTDUMP);  // A core dump would fill in every hole.
}

void Mapping::Unmap::operator()(std::byte* base) const {
  ::munmap(base, size);
}

Segment::Segment(Platform& platform, std::size_t size)
    : platform_(&platform), file_(create_file("sharp", size)), mapping_(file_) {}

int Segment::allocate(std::size_t size, std::size_t& offset) {
  size = (size + page_size() - 1) / page_size() * page_size();
  if (!mapping_.contains(used_, size)) return ENOSPC;
  if (const int error = platform_->commit_shared_memory(file_.get(), used_, size); error != 0) {
    return error;
  }
  offset = used_;
  used_ += size;
  return 0;
}

std::size_t Segment::allocate(std::size_t size) {
  std::size_t offset = 0;
  if (const int error = allocate(size, offset); error != 0) {
    throw system_error("cannot allocate shared memory", error);
  }
  return offset;
}

}  // namespace sharp::shm
