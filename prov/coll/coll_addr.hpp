#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

// The addresses of groups and AV sets:
//
//   | 0 | serial number: 39 | index in the endpoint's table of groups: 24 |
//
// They are numbers rather than pointers, and the serial number is unique in the process, so that a
// closed group, another endpoint's group and plain garbage can all be refused safely.
namespace sharp::prov {

inline constexpr std::size_t kMaxGroups = std::size_t{1} << 24;

inline fi_addr_t new_coll_addr(std::size_t index) {
  static std::atomic<std::uint64_t> serial = 0;
  return (++serial * kMaxGroups + index) & (UINT64_MAX >> 1);
}

inline std::size_t index_of(fi_addr_t coll_addr) {
  return coll_addr % kMaxGroups;
}

}  // namespace sharp::prov
