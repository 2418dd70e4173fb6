#include "prov/inner/providers.hpp"

#include <algorithm>
#include <cstdint>

#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

bool has_part(const char* text, std::string_view part) {
  return text != nullptr && std::string_view(text).find(part) != std::string_view::npos;
}

// psm3 names a fabric after its protocol and subnet, as in TCP-10.0.0.0/24 or RoCE-10.0.0.0/24.
bool is_psm3_on_sockets(const fi_info& entry) {
  const char* fabric = entry.fabric_attr->name;
  return entry.ep_attr->protocol == FI_PROTO_PSMX3 &&
         (has_part(fabric, "TCP-") || has_part(fabric, "UDP-") || has_part(fabric, "loopback"));
}

bool is_psm3_on_mellanox(const fi_info& entry) {
  return entry.ep_attr->protocol == FI_PROTO_PSMX3 && entry.nic != nullptr &&
         entry.nic->device_attr != nullptr && has_part(entry.nic->device_attr->vendor_id, "15b3");
}

}  // namespace

// efa, cxi and opx list nothing without their own hardware, and psm3 runs on anything.
//
// 1.17's tcp has no RDM endpoint. Its net has, and is the faster there, but stops reading a
// connection at a message that the application has not yet asked for, and so at the collectives
// behind it.
std::vector<std::string> providers_to_try(const std::string& named, const fi_info& hints) {
  // verbs has RDM endpoints only under rxm, as has the tcp of 1.17.
  if (named == "tcp" || named == "verbs") return {named, named + ";ofi_rxm"};
  if (!named.empty()) return {named};
  const bool only_collectives =
      (hints.caps & (FI_COLLECTIVE | FI_MSG | FI_TAGGED)) == FI_COLLECTIVE;
  return {"efa",
          "cxi",
          "opx",
          "verbs;ofi_rxm",
          "psm3",
          "tcp",
          only_collectives ? "net" : "tcp;ofi_rxm",
          only_collectives ? "tcp;ofi_rxm" : "net"};
}

std::string reason_to_pass_over(std::span<const InfoPtr> entries) {
  if (std::ranges::any_of(entries, [](const InfoPtr& each) { return is_psm3_on_sockets(*each); })) {
    return "it would run on sockets";
  }
  if (std::ranges::any_of(entries,
                          [](const InfoPtr& each) { return is_psm3_on_mellanox(*each); })) {
    return "it would run on a Mellanox device, which the verbs lane serves";
  }
  return {};
}

bool is_native_fabric(const fi_info& entry) {
  constexpr std::uint32_t kCxiRnr = FI_PROTO_XNET + 4;  // FI_PROTO_CXI_RNR, since 1.21.
  const std::uint32_t protocol = entry.ep_attr->protocol;
  return protocol == FI_PROTO_EFA || protocol == FI_PROTO_CXI || protocol == kCxiRnr ||
         protocol == FI_PROTO_OPX ||
         (protocol == FI_PROTO_PSMX3 && !is_psm3_on_sockets(entry) && !is_psm3_on_mellanox(entry));
}

bool asks_for_lanes(const Settings& settings) {
  const Environment lanes = platform().environment("FI_SHARP_LANES");
  return (!lanes.empty() && !lanes.begin()->second.empty()) || !settings.verbs.ports.empty();
}

PeerLane::Network network_of(const fi_info& entry) {
  constexpr std::size_t kBitsPerMegabit = 1'000'000;
  const std::uint32_t protocol = entry.ep_attr->protocol;
  const fi_link_attr* link = entry.nic != nullptr ? entry.nic->link_attr : nullptr;
  // Of the providers beneath rxm, verbs describes its NIC and tcp does not.
  const bool is_rdma = is_native_fabric(entry) || (protocol == FI_PROTO_RXM && link != nullptr) ||
                       (protocol == FI_PROTO_PSMX3 && !is_psm3_on_sockets(entry));
  const std::size_t speed = is_rdma && link != nullptr ? link->speed : 0;
  const auto megabits = static_cast<std::uint32_t>(speed / kBitsPerMegabit);
  return {protocol, is_rdma, {megabits, megabits, 0}};
}

}  // namespace sharp::prov
