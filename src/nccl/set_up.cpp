#include "nccl/set_up.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/parse.hpp"
#include "nccl/address.hpp"

namespace sharp::nccl {

constexpr Duration kUsualLimit = std::chrono::minutes(2);

// The provider has refused an invalid value already.
client::Seconds set_up_limit() {
  const char* value = std::getenv("FI_SHARP_TIMEOUT");  // NOLINT(concurrency-mt-unsafe)
  const Duration limit = parse_duration(value != nullptr ? value : "").value_or(Duration::zero());
  return limit > Duration::zero() ? limit : kUsualLimit;
}

client::Seconds group_set_up_limit() {
  return std::max<client::Seconds>(set_up_limit(), kUsualLimit);
}

void throw_timed_out(client::Seconds limit) {
  throw Failure(Result::remote_error, fmt::format("no answer in {:g} s", limit.count()));
}

void throw_not_connected(const client::Client& client, std::string_view peer,
                         const std::exception& cause) {
  const Result result = result_of(cause);
  const char* advice = result != Result::remote_error
                           ? ""
                           : ". If all ranks are running, choose interfaces that reach each other "
                             "with NCCL_SOCKET_IFNAME, NCCL_IB_HCA or FI_SHARP_IFACE";
  throw Failure(result, fmt::format("{} on {} could not connect to {}: {}{}",
                                    Address::of(client).text(client),
                                    client.info->domain_attr->name, peer, cause.what(), advice));
}

}  // namespace sharp::nccl
