#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace sharp::prov {

// What a caller of fi_getinfo wants with sharp. A program that has asked neither for sharp nor for
// collectives must not end up sending its messages through it.
enum class Interest : std::uint8_t {
  none,
  listing,  // It has named no capability, as fi_info does. It is shown the collectives only.
  full,
};

Interest interest_of(const fi_info& hints);

}  // namespace sharp::prov
