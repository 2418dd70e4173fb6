#include "engine/settings.hpp"

#include "base/collective.hpp"
#include "base/parse.hpp"
#include "lane/costs.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;

Settings with(const std::string& variable, const std::string& value) {
  FakePlatform platform;
  platform.variables[variable] = value;
  return read_settings(platform);
}

TEST_CASE("sizes take the usual spellings", "[settings]") {
  for (const char* text : {"65536", "64k", "64K", " 64 KiB ", "64kb", "0.0625m"}) {
    CHECK(parse_size(text) == 64 * KiB);
  }
  CHECK(parse_size("1MiB") == MiB);
  CHECK(parse_size("5g") == 5120 * MiB);
  for (const char* text : {"", "k", "-1", "1x", "1k2", "nan", "inf", "1e3", "99999999999999g"}) {
    CHECK_FALSE(parse_size(text));
  }
}

TEST_CASE("times take the usual spellings", "[settings]") {
  CHECK(with("FI_SHARP_TIMEOUT", "500ms").timeout == 500ms);
  CHECK(with("FI_SHARP_TIMEOUT", "30").timeout == 30s);
  CHECK(with("FI_SHARP_TIMEOUT", " 1.5 S").timeout == 1500ms);
  CHECK(with("FI_SHARP_TIMEOUT", "5m").timeout == 5min);
  for (const char* text : {"", "0", "None"}) CHECK_FALSE(with("FI_SHARP_TIMEOUT", text).timeout);
}

TEST_CASE("lists ignore case and spaces, and keep their order", "[settings]") {
  CHECK(with("FI_SHARP_LANES", " Peer , SHM,self,peer,").lanes ==
        std::vector{LaneKind::peer, LaneKind::shm});
  CHECK(with("FI_SHARP_PEER_PROVIDER", "TCP; ofi_rxm").peer_provider == "tcp;ofi_rxm");
}

TEST_CASE("tracing is off by any of the words for that", "[settings]") {
  for (const char* text : {"0", "off", "None", "no", "FALSE"}) {
    CHECK(with("FI_SHARP_TRACE", text).trace.folder.empty());
  }
  for (const char* text : {"./off", "Offline", "t"}) {
    CHECK(with("FI_SHARP_TRACE", text).trace.folder == text);
  }
}

TEST_CASE("a collective goes by libfabric's name or by MPI's", "[settings]") {
  const auto named = [](const std::string& name) {
    return with("FI_SHARP_ALGO", name + ":tree").algorithm_rules.at(0).collective;
  };
  for (const char* name : {"bcast", "MPI_Bcast", "fi_broadcast", "FI_BROADCAST"}) {
    CHECK(named(name) == Collective::broadcast);
  }
  CHECK(named("MPI_Reduce_scatter_block") == Collective::reduce_scatter);
  for (const Collective collective : kAllCollectives) {
    CHECK(find_collective(name(collective)) == collective);
  }
}

struct Processor : FakePlatform {
  bool gains_by_streaming() override { return gains; }

  bool gains = false;
};

TEST_CASE("streaming follows the processor, unless it is set", "[settings]") {
  Processor platform;
  platform.gains = GENERATE(false, true);
  const auto threshold_for = [&](std::size_t ranks) {
    Shape shape{std::vector<std::uint64_t>(ranks)};
    shape.set_costs(kShmCosts, kShmCosts);
    return PlanCache(shape, 0, read_settings(platform)).streaming_threshold();
  };
  CHECK(threshold_for(5) == (platform.gains ? 4 * MiB : SIZE_MAX));
  CHECK(threshold_for(4) == (platform.gains ? 8 * MiB : SIZE_MAX));
  platform.variables["FI_SHARP_STREAMING_THRESHOLD"] = "None";
  CHECK(threshold_for(2) == SIZE_MAX);
  platform.variables["FI_SHARP_STREAMING_THRESHOLD"] = "4m";
  CHECK(threshold_for(2) == 4 * MiB);
}

TEST_CASE("single copy follows the processor, unless it is set", "[settings]") {
  using Use = SingleCopyOptions::Use;
  Processor platform;
  platform.gains = GENERATE(false, true);
  CHECK(read_settings(platform).single_copy.use ==
        (platform.gains ? Use::not_by_default : Use::if_safe));
  const auto [value, use, threshold] =
      GENERATE(table<const char*, Use, std::size_t>({{"Yes", Use::asked_for, MiB},
                                                     {"1", Use::asked_for, MiB},
                                                     {"256k", Use::asked_for, 256 * KiB},
                                                     {"0", Use::never, MiB},
                                                     {"none", Use::never, MiB}}));
  platform.variables["FI_SHARP_SINGLE_COPY"] = value;
  CHECK(read_settings(platform).single_copy.use == use);
  CHECK(read_settings(platform).single_copy.threshold == threshold);
  CHECK_THROWS_WITH(with("FI_SHARP_SINGLE_COPY", "4k"), contains("from 64k to 1g"));
}

TEST_CASE("the cores of a rank may be stated", "[settings]") {
  CHECK(with("FI_SHARP_CORES", "8, 0-2,").cores == std::vector{0U, 1U, 2U, 8U});
  CHECK(with("FI_SHARP_CORES", "None").cores == std::vector<unsigned>());
  CHECK_FALSE(with("FI_SHARP_CORES", "").cores);
  CHECK_THROWS_WITH(with("FI_SHARP_CORES", "0x3"), contains("a list of cores"));
}

TEST_CASE("algorithm rules cover a collective and a range of sizes", "[settings]") {
  const auto rules =
      with("FI_SHARP_ALGO", "Allreduce:0-4k:flat, 1m-:RING,barrier:tree,halving").algorithm_rules;
  REQUIRE(rules.size() == 4);
  CHECK(rules[0].algorithm == find_algorithm("flat"));
  CHECK(rules[0].covers(Collective::allreduce, 4096));
  CHECK_FALSE(rules[0].covers(Collective::allreduce, 4097));
  CHECK_FALSE(rules[0].covers(Collective::barrier, 0));
  CHECK(rules[1].covers(Collective::allreduce, SIZE_MAX));
  CHECK_FALSE(rules[1].covers(Collective::allreduce, MiB - 1));
  CHECK(rules[2].covers(Collective::barrier, 0));
  CHECK_FALSE(rules[2].covers(Collective::allreduce, 0));
  CHECK(rules[3].covers(Collective::allreduce, 77));
}

TEST_CASE("a bad value is refused with the variable and what it takes", "[settings]") {
  const auto refused = [](const std::string& variable, const std::string& value,
                          const std::string& hint) {
    CHECK_THROWS_WITH(with(variable, value),
                      contains(variable) && contains(value) && contains(hint));
  };
  for (const char* value : {"smh", ",", "self", "shm;peer"}) {
    refused("FI_SHARP_LANES", value, "shm, verbs, ucx and peer");
  }
  for (const char* value : {"1", "4097", "two", "8k"}) {
    refused("FI_SHARP_MAX_CONNECTIONS", value, "2 to 4096");
  }
  for (const char* value : {":1", "mlx5_0:0", "mlx5_0:1:2"}) {
    refused("FI_SHARP_VERBS_PORTS", value, "DEVICE[:PORT]");
  }
  refused("FI_SHARP_VERBS_GID", "256", "0 to 255");
  refused("FI_SHARP_VERBS_PKEY", "0x8000", "hexadecimal");
  refused("FI_SHARP_VERBS_PKEY", "0x18001", "hexadecimal");
  refused("FI_SHARP_VERBS_SL", "16", "0 to 15");
  refused("FI_SHARP_VERBS_TRAFFIC_CLASS", "256", "0 to 255");
  refused("FI_SHARP_VERBS_TIMEOUT", "0", "1 to 31");
  refused("FI_SHARP_VERBS_RETRIES", "8", "0 to 7");
  refused("FI_SHARP_VERBS_THRESHOLD", "2g", "up to 1g");
  refused("FI_SHARP_STREAMING_THRESHOLD", "yes", "or none");
  refused("FI_SHARP_VERBS_CACHE", "lots", "256m");
  for (const char* value : {"soon", "-1s", "5 days"}) refused("FI_SHARP_TIMEOUT", value, "30s");
  for (const char* value : {"sharp", "tcp,shm", "tcp;", "^tcp"}) {
    refused("FI_SHARP_PEER_PROVIDER", value, "tcp;ofi_rxm");
  }
  for (const char* value : {"rign", "gather:ring", "4k-1k:ring", "allreduce:", "allreduce::ring",
                            "1-2-3:ring", "1:2:ring"}) {
    refused("FI_SHARP_ALGO", value, "two-level-ring");
  }
}

TEST_CASE("an unknown variable is reported with the nearest setting", "[settings]") {
  FakePlatform platform;
  platform.variables = {{"FI_SHARP_LANE", "shm"}, {"FI_SHARP_TIMEOUT", "1s"}};
  const std::vector<std::string> messages = find_unknown_settings(platform);
  REQUIRE(messages.size() == 1);
  CHECK_THAT(messages[0], contains("FI_SHARP_LANE is") && contains("nearest is FI_SHARP_LANES"));
}

}  // namespace
}  // namespace sharp::test
