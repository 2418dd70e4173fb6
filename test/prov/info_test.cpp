#include <cstring>
#include <functional>
#include <set>

#include "support/catch.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

using Info = client::Open<fi_info>;

// FI_PROVIDER=sharp is in force, and the hints name no provider.
Info query(const std::function<void(fi_info&)>& adjust, std::uint32_t version = FI_VERSION(1, 17)) {
  const Info hints(fi_allocinfo());
  adjust(*hints);
  fi_info* found = nullptr;
  return fi_getinfo(version, nullptr, nullptr, 0, hints.get(), &found) == 0 ? Info(found) : nullptr;
}

Info query_caps(std::uint64_t caps) {
  return query([&](fi_info& hints) { hints.caps = caps; });
}

TEST_CASE("the tests run on the libfabric that they were meant for", "[info]") {
  const char* expected = std::getenv("SHARP_TEST_LIBFABRIC");  // NOLINT(concurrency-mt-unsafe)
  REQUIRE(expected != nullptr);
  const std::uint32_t version = fi_version();
  CHECK_THAT(std::string(expected) + ".",
             Catch::Matchers::StartsWith(std::to_string(FI_MAJOR(version)) + "." +
                                         std::to_string(FI_MINOR(version)) + "."));
}

TEST_CASE("with no hints, sharp alone is listed, for callers of any version", "[info]") {
  const std::uint32_t version = GENERATE(0U, FI_VERSION(1, 5), fi_version());
  fi_info* list = nullptr;
  REQUIRE(fi_getinfo(version, nullptr, nullptr, 0, nullptr, &list) == 0);
  const Info owner(list);
  for (const fi_info* info = list; info != nullptr; info = info->next) {
    CHECK(info->fabric_attr->prov_name == std::string("sharp"));
    CHECK(info->ep_attr->type == FI_EP_RDM);
    CHECK((info->caps & info->tx_attr->caps & FI_COLLECTIVE) != 0);
    CHECK((info->caps & (FI_RMA | FI_HMEM)) == FI_RMA);
    CHECK(info->ep_attr->mem_tag_format >> 62 == 1);
    CHECK(info->tx_attr->size >= 256);
    CHECK(info->domain_attr->data_progress == FI_PROGRESS_MANUAL);
  }
}

TEST_CASE("only the primary capabilities that were asked for are granted", "[info]") {
  constexpr std::uint64_t kPrimary = FI_MSG | FI_TAGGED | FI_COLLECTIVE | FI_DIRECTED_RECV;
  for (const std::uint64_t caps :
       {FI_COLLECTIVE, FI_MSG | FI_COLLECTIVE, FI_TAGGED | FI_DIRECTED_RECV}) {
    const Info info = query_caps(caps);
    REQUIRE(info);
    CHECK((info->caps & kPrimary) == caps);
  }
  CHECK((query_caps(FI_MSG | FI_SEND)->caps & FI_RECV) == 0);
  CHECK((query_caps(FI_COLLECTIVE | FI_REMOTE_COMM)->caps & FI_REMOTE_COMM) != 0);
}

TEST_CASE("an endpoint for collectives alone runs straight on TCP", "[info]") {
  CHECK(query_caps(FI_COLLECTIVE)->ep_attr->protocol != FI_PROTO_RXM);
  CHECK((query_caps(FI_COLLECTIVE | FI_MSG)->ep_attr->protocol == FI_PROTO_RXM) ==
        (fi_version() < FI_VERSION(1, 18)));
}

TEST_CASE("hints that can be met are", "[info]") {
  const Info info = query([](fi_info& hints) {
    hints.caps = FI_TAGGED | FI_COLLECTIVE;
    hints.addr_format = FI_SOCKADDR_IN;
    hints.domain_attr->threading = FI_THREAD_SAFE;
    hints.domain_attr->av_type = FI_AV_MAP;
    hints.domain_attr->name = ::strdup("lo");
    hints.ep_attr->mem_tag_format = 0x00ffff0000;
    hints.tx_attr->op_flags = FI_COMPLETION;
    hints.tx_attr->msg_order = FI_ORDER_SAS;
  });
  REQUIRE(info);
  CHECK(info->addr_format == FI_SOCKADDR_IN);
  CHECK(info->mode == 0);
  CHECK(info->domain_attr->threading == FI_THREAD_SAFE);
  CHECK(info->domain_attr->av_type == FI_AV_MAP);
  CHECK(info->domain_attr->name == std::string("lo"));
  CHECK(info->ep_attr->mem_tag_format == 0x00ffff0000);
  CHECK((info->tx_attr->op_flags & FI_COMPLETION) != 0);
  CHECK((info->tx_attr->msg_order & FI_ORDER_SAS) != 0);
}

TEST_CASE("hints that cannot be met find nothing, quietly", "[info]") {
  const std::vector<std::function<void(fi_info&)>> demands{
      [](fi_info& hints) { hints.caps = FI_COLLECTIVE | FI_TRIGGER; },
      [](fi_info& hints) { hints.caps = FI_HMEM; },
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
      [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 2; },
      [](fi_info& hints) { hints.ep_attr->mem_tag_format = UINT64_MAX; },
      [](fi_info& hints) { hints.domain_attr->name = ::strdup("nonesuch"); },
      [](fi_info& hints) { hints.tx_attr->iov_limit = 1000; },
      [](fi_info& hints) { hints.fabric_attr->prov_name = ::strdup("sharp;ofi_rxm"); }};
  for (std::size_t i = 0; i < demands.size(); ++i) {
    CAPTURE(i);
    CHECK(log_of([&] { CHECK_FALSE(query(demands[i])); }).empty());
  }
}

TEST_CASE("the settings are listed with libfabric's", "[info]") {
  fi_param* params = nullptr;
  int count = 0;
  REQUIRE(fi_getparams(&params, &count) == 0);
  std::set<std::string> names;
  for (const fi_param& param : std::span(params, static_cast<std::size_t>(count))) {
    if (std::string(param.name).starts_with("FI_SHARP_")) names.insert(param.name + 9);
  }
  fi_freeparams(params);
  CHECK(names == std::set<std::string>{"AGGREGATION",
                                       "AGGREGATORS",
                                       "AGGREGATOR_TIMEOUT",
                                       "ALGO",
                                       "CORES",
                                       "CUTOFF",
                                       "HOST_ID",
                                       "IFACE",
                                       "LANES",
                                       "LINK_LATENCY",
                                       "LINK_RATE",
                                       "MAX_CONNECTIONS",
                                       "PEER_PROVIDER",
                                       "PROGRESS_CORES",
                                       "REPRODUCIBLE",
                                       "SECRET_FILE",
                                       "SINGLE_COPY",
                                       "STREAMING_THRESHOLD",
                                       "TIMEOUT",
                                       "TRACE",
                                       "TRACE_SIZE",
                                       "TRACE_STACKS",
                                       "VERBS_CACHE",
                                       "VERBS_GID",
                                       "VERBS_PKEY",
                                       "VERBS_RELAXED_ORDERING",
                                       "VERBS_RETRIES",
                                       "VERBS_SL",
                                       "VERBS_TIMEOUT",
                                       "VERBS_TRAFFIC_CLASS",
                                       "VERBS_PORTS",
                                       "VERBS_THRESHOLD"});
}

TEST_CASE("a bad setting hides the provider, and is explained once", "[info]") {
  for (const auto& [variable, value] : Variables{{"FI_SHARP_LANES", "smh"},
                                                 {"FI_SHARP_TIMEOUT", "soon"},
                                                 {"FI_SHARP_ALGO", "best"},
                                                 {"FI_SHARP_IFACE", "nonesuch0"},
                                                 {"FI_SHARP_PEER_PROVIDER", "nonesuch"}}) {
    const ScopedEnvironment environment(Variables{{variable, value}});
    check_refusal(
        FI_ENODATA,
        std::string(variable).append("=\"").append(value).append("\" is not valid: it takes"),
        [] { return query_caps(0) || query_caps(0) ? 0 : -FI_ENODATA; });
  }
  CHECK(query_caps(0));
}

TEST_CASE("a misspelt setting gets one warning", "[info]") {
  const ScopedEnvironment environment(Variables{{"FI_SHARP_TIMOUT", "1s"}});
  check_refusal(0, "nearest is FI_SHARP_TIMEOUT",
                [] { return query_caps(0) && query_caps(0) ? 0 : -1; });
}

TEST_CASE("fi_query_collective tells the truth", "[info]") {
  const Node node;
  for (unsigned type = 0; type <= kDataTypes; ++type) {
    for (unsigned op = 0; op <= FI_MSWAP; ++op) {
      fi_collective_attr attr{static_cast<fi_op>(op), static_cast<fi_datatype>(type), {}, 0, 0};
      const bool works = type < kDataTypes && op < kReduceOps &&
                         is_meaningful(static_cast<DataType>(type), static_cast<ReduceOp>(op));
      REQUIRE(fi_query_collective(node.domain.get(), FI_ALLREDUCE, &attr, 0) ==
              (works ? 0 : -FI_EOPNOTSUPP));
      if (!works) continue;
      REQUIRE(attr.datatype_attr.size == kDataTypeInfo[type].size);
      REQUIRE(attr.datatype_attr.count > UINT32_MAX);
    }
  }
  fi_collective_attr attr{FI_NOOP, FI_VOID, {}, 0, 0};
  CHECK(fi_query_collective(node.domain.get(), FI_BARRIER, &attr, 0) == 0);
  CHECK(attr.max_members >= 4096);
  CHECK(fi_query_collective(node.domain.get(), FI_ALLREDUCE, &attr, 0) == -FI_EOPNOTSUPP);
  for (int collective = FI_BROADCAST; collective <= FI_GATHER; ++collective) {
    const bool reduces =
        collective == FI_ALLREDUCE || collective == FI_REDUCE || collective == FI_REDUCE_SCATTER;
    attr = {.op = FI_NOOP, .datatype = FI_INT32, .datatype_attr = {}, .max_members = 0, .mode = 0};
    CHECK(fi_query_collective(node.domain.get(), static_cast<fi_collective_op>(collective), &attr,
                              0) == (reduces ? -FI_EOPNOTSUPP : 0));
  }
}

}  // namespace
}  // namespace sharp::test
