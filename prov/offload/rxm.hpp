#pragma once

// All that off_sharp knows of ofi_rxm beyond fi_peer(3), which rxm follows only in part:
//  - it keeps joins and AV sets for its own helper, off_coll, whose groups it then passes to us;
//  - it takes the objects of an offload provider for libfabric's private util_* structures;
//  - it sends our tagged transfers' completions to off_coll, so we need an endpoint of our own.
// test/prov/offload/rxm_test.sh tries each of these on the library that it runs with.

#include <rdma/fi_collective.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "prov/abi.hpp"

namespace sharp::prov::offload::rxm {

// Whether an owner's object is rxm's.
bool made(const fid_eq& eq);
bool made(const fid_domain& domain);

// The releases of libfabric whose private structures are laid out as below.
constexpr bool is_known(std::uint32_t version) {
  return version >= FI_VERSION(1, 18) && version <= FI_VERSION(2, 6);
}

// Whether to take this collective. All that rxm can pass on are taken, since one that it kept would
// share off_coll's sequence numbers with our bootstrap. Warns, and takes none, on an unknown
// release.
bool will_offload(fi_collective_op collective);

// Given this for our AV, CQ or EQ, rxm skips binding it, which would write to private fields.
inline constexpr std::nullptr_t kNoObject = nullptr;

// rxm drives our endpoint through a pointer whose place in util_ep has changed between releases.
struct EndpointShell : fid_ep {
  std::array<void (*)(EndpointShell*), 64> progress;
};

// Those of an enabled endpoint of rxm. They are null if it has none.
fid_av* address_vector(const fid_ep& endpoint);
fid_cq* transmit_cq(const fid_ep& endpoint);
// The fid_peer_cq, with the table `ops`, through which rxm takes completions for `cq`, or null.
fid_peer_cq* peer_of(fid_cq& cq, const fi_ops_cq_owner* ops);

// A group of off_coll's, or the address of one of its AV sets, which programs also use as one.
struct GroupView {
  explicit GroupView(fi_addr_t coll_addr);

  std::span<const fi_addr_t> members;  // Of its set, as that is now.
  bool is_joined;                      // If not, the members may change.
  fid* home;                           // Closing this frees it.
};

// Nothing tells an offload provider of a group's end, and its address is soon used again. This has
// `callback` called just before `object` closes.
void before_close(fid& object, std::function<void()> callback);

}  // namespace sharp::prov::offload::rxm
