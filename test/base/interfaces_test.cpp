// The choice among interfaces that need hardware. tools/bench/interfaces_test.sh has real ones.

#include <string>
#include <vector>

#include "base/interface_choice.hpp"
#include "base/interface_filter.hpp"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

// A host's interfaces, numbered in the order in which they are added.
class InterfaceTable {
 public:
  Interface& add(const char* name, const char* subnet, Reach reach, std::uint32_t megabits = 0) {
    const auto index = static_cast<unsigned>(all_.size() + 1);
    return all_.emplace_back(Interface{name, index, parse_subnet(subnet).value(), reach, megabits});
  }

  std::string best(const char* route = nullptr) const {
    std::optional<IpAddress> address;
    if (route != nullptr) address = parse_subnet(route).value().address;
    return rank_interfaces(all_, address).front().name;
  }

  std::string admitted(const char* value) const {
    std::string names;
    for (const Interface& each : InterfaceFilter(value).select(all_)) names += each.name + ' ';
    return names;
  }

 private:
  std::vector<Interface> all_;
};

TEST_CASE("an interface is judged by where it leads, and then by its speed", "[interfaces]") {
  InterfaceTable host;
  host.add("a", "10.1.0.1/24", Reach::down, 400000);
  for (const auto& [name, reach] : {std::pair("b", Reach::loopback),
                                    {"c", Reach::this_host},
                                    {"d", Reach::link_local},
                                    {"e", Reach::tunnel},
                                    {"f", Reach::namespaces},
                                    {"g", Reach::veth}}) {
    host.add(name, "10.2.0.1/24", reach);
    CHECK(host.best() == name);
  }
  host.add("slow", "10.3.0.1/24", Reach::network, 10000);
  host.add("fast", "10.4.0.1/24", Reach::network, 25000);
  host.add("later", "10.5.0.1/24", Reach::network, 25000);
  CHECK(host.best() == "fast");
  host.add("routed", "10.6.0.1/24", Reach::network, 10000).has_default_route = true;
  CHECK(host.best() == "routed");
  CHECK(host.best("10.3.0.1") == "slow");
}

TEST_CASE("a route gives way only to a plainly faster fabric", "[interfaces]") {
  const auto [management, fabric, is_infiniband, wins] =
      GENERATE(table<std::uint32_t, std::uint32_t, bool, bool>({{1000, 10000, false, true},
                                                                {25000, 400000, false, true},
                                                                {25000, 100000, false, false},
                                                                {100, 1000, false, false},
                                                                {0, 100000, false, false},
                                                                {25000, 100000, true, true},
                                                                {100000, 56000, true, false}}));
  CAPTURE(management, fabric, is_infiniband);
  InterfaceTable host;
  host.add("management", "10.0.0.1/16", Reach::network, management).has_default_route = true;
  host.add("fabric", "10.1.0.1/16", Reach::network, fabric).is_infiniband = is_infiniband;
  host.add("vpn", "100.64.0.1/10", Reach::tunnel);
  CHECK(host.best() == (wins ? "fabric" : "management"));
  CHECK(host.best("10.0.0.1") == host.best());
  CHECK(host.best("100.64.0.1") == "vpn");
}

TEST_CASE("FI_SHARP_IFACE takes names, addresses, subnets and exclusions", "[interfaces]") {
  InterfaceTable host;
  host.add("eth1", "10.0.0.1/24", Reach::network);
  host.add("eth10", "10.0.1.129/25", Reach::network);
  host.add("ib0", "2001:db8::1/64", Reach::network);
  host.add("eth2", "10.0.2.1/24", Reach::down);
  CHECK(host.admitted("") == "eth1 eth10 ib0 ");
  CHECK(host.admitted("eth1") == "eth1 ");
  CHECK(host.admitted(" ib0, eth1,nonesuch") == "eth1 ib0 ");
  CHECK(host.admitted("eth*") == "eth1 eth10 ");
  CHECK(host.admitted("^eth1,ib0") == "eth10 ");
  CHECK(host.admitted("^eth1,^ib0") == "eth10 ");
  CHECK(host.admitted("10.0.1.129") == "eth10 ");
  CHECK(host.admitted("10.0.1.128/25") == "eth10 ");
  CHECK(host.admitted("0.0.0.0/0") == "eth1 eth10 ");
  CHECK(host.admitted("10.0.0.0/8,^eth1") == "eth10 ");
  CHECK(host.admitted("2001:db8::/32") == "ib0 ");
  for (const char* nothing : {"eth2", "10.0.1.0/25", "10.0.0.0/33", "10.0.0.0/", "^", "ETH1"}) {
    CAPTURE(nothing);
    CHECK(host.admitted(nothing).empty());
  }
}

}  // namespace
}  // namespace sharp::test
