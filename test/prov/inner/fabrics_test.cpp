// efa, cxi, opx and psm3 inside, as the mocks in mock/ present them. FI_PROVIDER_PATH must have
// those.

#include <rdma/fi_rma.h>

#include <array>
#include <string>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr const char* kAllDevices = "efa cxi opx psm3-intel";

// Empty if sharp lists nothing.
std::string domain_with(const Variables& variables) {
  const ScopedEnvironment environment(variables);
  return client::is_offered({}) ? client::find_entries({})->domain_attr->name : "";
}

TEST_CASE("each native fabric is a default, and carries collectives", "[.][mock fabrics]") {
  const auto [device, protocol, name_size] = GENERATE(
      table<std::string, std::uint32_t, std::size_t>({{"efa", FI_PROTO_EFA, 32},
                                                      {"cxi", FI_PROTO_CXI, 8},
                                                      {"opx", FI_PROTO_OPX, 33},
                                                      {"psm3-intel", FI_PROTO_PSMX3, 40}}));
  CAPTURE(device);
  [[maybe_unused]] const IgnoreLeaks on_net;
  // A World asks for an address, and so gets psm3 only by name.
  const ScopedEnvironment environment(
      Variables{{"SHARP_MOCK_DEVICES", device},
                {"FI_SHARP_PEER_PROVIDER", device == "psm3-intel" ? "psm3" : ""}});
  World world(3, {.hosts = {0, 1, 2}});
  const fi_info& info = *world[0].info;
  CHECK(info.ep_attr->protocol == protocol);
  CHECK(std::string(info.fabric_attr->name) != "efa-direct");
  CHECK(world[0].name().size() == name_size);
  CHECK(info.ep_attr->auth_key_size + info.domain_attr->auth_key_size == 0);
  CHECK((info.mode & FI_ASYNC_IOV) == 0);

  const Team team = world.join();
  for (const std::size_t count : {1U, 3000U, 400000U}) CHECK(world.reduces_correctly(team, count));
  CHECK(world[0].traffic("peer").sent_bytes > 400000);
  CHECK_THAT(world[0].lane_state("verbs").why_off,
             contains("its own fabric") || contains("this build"));
}

TEST_CASE("the defaults are tried in order, and psm3 only on its own hardware",
          "[.][mock fabrics]") {
  const auto [devices, named, domain] = GENERATE(table<std::string, std::string, std::string>({
      {kAllDevices, "", "rdmap0s6-rdm"},
      {"cxi opx psm3-intel", "", "cxi0"},
      {"opx psm3-intel", "", "hfi1_0"},
      {"psm3-intel", "", "irdma0"},
      {"psm3-tcp", "", "lo"},
      {"psm3-mellanox", "", "lo"},
      {"psm3-tcp", "psm3", "eno1"},
      {"psm3-mellanox", "psm3", "mlx5_0"},
      {kAllDevices, "tcp", "lo"},
  }));
  CAPTURE(devices, named);
  CHECK(domain_with({{"SHARP_MOCK_DEVICES", devices},
                     {"FI_SHARP_PEER_PROVIDER", named},
                     {"FI_SHARP_IFACE", "lo,irdma0"}}) == domain);
}

TEST_CASE("FI_SHARP_IFACE names a fabric's domain, or the liveness socket's interface",
          "[.][mock fabrics]") {
  const ScopedEnvironment environment(Variables{{"SHARP_MOCK_DEVICES", kAllDevices}});
  CHECK(domain_with({{"FI_SHARP_IFACE", "lo"}}) == "rdmap0s6-rdm");
  CHECK(domain_with({{"FI_SHARP_IFACE", "cxi0"}}) == "cxi0");
  CHECK(domain_with({{"FI_SHARP_IFACE", "lo"}, {"SHARP_MOCK_DEVICES", "psm3-intel"}}) == "lo");
  CHECK(domain_with({{"FI_SHARP_IFACE", "^rdmap*,cxi0"}}) == "hfi1_0");
  check_refusal(FI_ENODATA, "one of these: rdmap0s6-rdm, cxi0, hfi1_0, ", [] {
    return domain_with({{"FI_SHARP_IFACE", "nonesuch"}}).empty() ? -FI_ENODATA : 0;
  });
}

TEST_CASE("a program that only runs collectives needs no context mode", "[.][mock fabrics]") {
  const ScopedEnvironment environment(Variables{{"SHARP_MOCK_DEVICES", "opx"}});
  for (const std::uint64_t caps : {FI_COLLECTIVE, FI_COLLECTIVE | FI_TAGGED}) {
    const client::Open<fi_info> hints(fi_allocinfo());
    hints->caps = caps;
    const auto found = client::open<fi_info>("fi_getinfo", [&](auto out) {
      return fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), out);
    });
    CHECK((found->ep_attr->protocol == FI_PROTO_OPX) == (caps == FI_COLLECTIVE));
    CHECK(found->mode == 0);
  }
}

TEST_CASE("on cxi, a region is bound to an endpoint and enabled", "[.][mock fabrics]") {
  [[maybe_unused]] const IgnoreLeaks on_net;
  const ScopedEnvironment environment(Variables{{"SHARP_MOCK_DEVICES", "cxi"}});
  constexpr std::uint64_t kCaps = FI_MSG | FI_RMA | FI_COLLECTIVE;
  CHECK(client::find_entries({.caps = kCaps})->ep_attr->protocol != FI_PROTO_CXI);

  World world(2, {.client = {.caps = kCaps, .mr_mode = FI_MR_ENDPOINT}});
  REQUIRE(world[1].info->domain_attr->mr_mode == FI_MR_ENDPOINT);
  std::array<std::byte, 8> target{};
  const auto region = world[1].register_memory(target, FI_REMOTE_WRITE, 7);
  CHECK(fi_mr_key(region.get()) == FI_KEY_NOTAVAIL);
  REQUIRE(fi_mr_bind(region.get(), &world[1].ep->fid, 0) == 0);
  REQUIRE(fi_mr_enable(region.get()) == 0);

  const std::byte sent{42};
  Call call;
  poll_until([&] { world.progress(); },
             [&] {
               return fi_write(world[0].ep.get(), &sent, 1, nullptr, world[0].address_of[1], 0,
                               fi_mr_key(region.get()), &call) == 0;
             });
  poll_until([&] { world.progress(); }, [&] { return target[0] == sent; });
  CHECK(world.await(call) == 0);
}

}  // namespace
}  // namespace sharp::test
