#include "prov/inner/providers.hpp"

#include <cstdlib>
#include <cstring>
#include <string>

#include "lane/costs.hpp"
#include "prov/inner/entry_choice.hpp"
#include "prov/inner/inner.hpp"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

TEST_CASE("the peer lane is priced as its network, and tells an RDMA port's rate", "[interfaces]") {
  const auto [protocol, fabric, has_nic, is_rdma] =
      GENERATE(table<std::uint32_t, std::string, bool, bool>({
          {FI_PROTO_EFA, "efa", true, true},
          {FI_PROTO_CXI, "cxi", true, true},
          {FI_PROTO_OPX, "OPX-100", true, true},
          {FI_PROTO_PSMX3, "RoCE-192.0.2.0/24", true, true},
          {FI_PROTO_PSMX3, "TCP-192.0.2.0/24", true, false},
          {FI_PROTO_RXM, "IB-0xfe80000000000000", true, true},
          {FI_PROTO_RXM, "192.0.2.0/24", false, false},
          {FI_PROTO_XNET, "192.0.2.0/24", true, false},
      }));
  CAPTURE(protocol, fabric);
  std::string name = fabric;
  fi_fabric_attr fabric_attr{};
  fabric_attr.name = name.data();
  fi_ep_attr ep_attr{};
  ep_attr.protocol = protocol;
  fi_link_attr link{};
  link.speed = 200'000'000'000;
  fid_nic nic{};
  nic.link_attr = &link;
  fi_info entry{};
  entry.fabric_attr = &fabric_attr;
  entry.ep_attr = &ep_attr;
  entry.nic = has_nic ? &nic : nullptr;

  fid_ep owner{};
  const PeerLane lane(owner, 1, prov::network_of(entry));
  CHECK(lane.costs().latency_ns == (is_rdma ? kFabricCosts : kPeerCosts).latency_ns);
  CHECK(lane.speed().endpoint_megabits == (is_rdma ? 200000 : 0));
}

TEST_CASE("the finding about the interface names its addresses and the reason", "[interfaces]") {
  const prov::InfoPtr entry = prov::duplicate(nullptr);
  const SocketAddress loopback = SocketAddress::ip(parse_subnet("127.0.0.1").value().address, 0);
  entry->addr_format = FI_SOCKADDR_IN;
  entry->src_addrlen = loopback.size();
  entry->src_addr = std::malloc(loopback.size());  // NOLINT(*-no-malloc): fi_freeinfo frees it.
  std::memcpy(entry->src_addr, loopback.get(), loopback.size());
  const Finding finding = prov::EntryChoice("127.0.0.0/8").describe(*entry, std::nullopt);
  CHECK_THAT(finding.value, contains("lo (127.0.0.1/8"));
  CHECK_THAT(finding.why, contains("FI_SHARP_IFACE is \"127.0.0.0/8\"; it is loopback"));
}

}  // namespace
}  // namespace sharp::test
