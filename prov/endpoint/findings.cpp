#include "prov/endpoint/findings.hpp"

#include <mutex>
#include <string>

#include "aggregation/secret.hpp"
#include "prov/endpoint/owner_endpoint.hpp"

namespace sharp::prov {
namespace {

void describe_aggregators(const aggregation::Options& options, Findings& findings) {
  if (!options.is_on()) return;
  std::string list;
  for (const aggregation::Address& address : options.aggregators) {
    list += (list.empty() ? "" : ",") + address.text();
  }
  findings.push_back({"aggregators", fmt::format("{} listed", options.aggregators.size()), list});
  try {
    aggregation::Secret::read(options.secret_file);
    findings.push_back({"secret file", "usable", options.secret_file});
  } catch (const Error& error) {
    findings.push_back({"secret file", "unusable", error.what()});
  }
}

}  // namespace

Findings findings_of(OwnerEndpoint& endpoint, const char* call) {
  const std::scoped_lock lock(endpoint.mutex());
  const Lanes& lanes = endpoint.collectives(call).engine().lanes();
  Findings findings;
  endpoint.describe_inner(findings);
  for (std::size_t row = 0; row < lane_types().size(); ++row) {
    const auto kind = static_cast<LaneKind>(row);
    if (lanes.find(kind) == &lanes.loopback()) continue;
    const bool is_on = lanes.find(kind) != nullptr;
    findings.push_back({fmt::format("{} lane", name(kind)), is_on ? "on" : "off",
                        is_on ? "" : lanes.why_off(kind)});
  }
  lanes.for_each([&](Lane& lane) { lane.describe(findings); });
  describe_aggregators(endpoint.collectives(call).engine().settings().aggregation, findings);
  return findings;
}

}  // namespace sharp::prov
