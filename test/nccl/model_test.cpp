// The plugin and its manual, held against the decisions of NCCL.

#include "model.hpp"

#include <cstdlib>

#include "connections.hpp"
#include "support/catch.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

// A broadcast takes NCCL's ring, and so the net plugin, even where an allreduce takes CollNet.
void run_collectives(const Nccl::Communicator& communicator, NcclJob& job, std::size_t rank) {
  expect(communicator.plugin() != nullptr, "NCCL has fallen back on a network of its own");
  const Plugin& plugin = *communicator.plugin();

  expect(find_algorithms("broadcast", true).contains("ring"), "a broadcast has no ring");
  const RingLinks links(plugin, job, rank);
  links.pass_round({1000}, 1);
  links.close();

  expect(find_algorithms("allreduce", true).contains("collnetchain"), "CollNet is never used");
  void* group = connect_group(plugin, job, rank);
  float value = 1;
  void* region = nullptr;
  void* request = nullptr;
  ok(plugin.collnet.register_memory(group, &value, sizeof value, communicator.pointer_kind(0),
                                    &region));
  ok(plugin.allreduce(group, &value, &value, 1, nccl::DataType::float32, nccl::ReduceOp::sum,
                      &request));
  plugin.finish_collective(request);
  expect(value == 2, "an allreduce is wrong");
  ok(plugin.collnet.deregister_memory(group, region));
  ok(plugin.collnet.close_group(group));
}

bool passes_gpu_check(const NcclJob& job, const std::string& collectives) {
  const std::string command = "SHARP_TRACE=" SHARP_TRACE_TOOL " " SHARP_SOURCE
                              "/test/gpu/check-trace.sh " +
                              job.traces() + ' ';
  // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe, bugprone-command-processor)
  return std::system((command + collectives).c_str()) == 0;
}

TEST_CASE("with the manual's settings, each release of NCCL runs one communicator after another") {
  const NcclRelease release = GENERATE(from_range(kNcclReleases));
  CAPTURE(release.name);
  NcclJob job(2);
  REQUIRE(job.run([&](std::size_t rank) {
    apply_documented_settings();
    // Loopback stands for an RDMA device, which NCCL's own plugins list under the same name.
    Nccl nccl(release, {"lo"});
    for (int turn = 0; turn < 2; ++turn) run_collectives({nccl, job, rank}, job, rank);
    expect(whole_log().find("without GPUDirect") != std::string::npos,
           "the log does not say what NCCL loses");
  }));
  Json summary = summary_of(job.traces());
  CHECK(summary["collectives"]["allreduce"]["calls"] == 2 * 2);
  CHECK(summary["point_to_point"]["received"]["bytes"] >= 2 * 2 * 1000);
}

TEST_CASE("the manual's settings leave every collective an algorithm, with CollNet or without") {
  CHECK(NcclJob(1).run([](std::size_t) {
    apply_documented_settings();
    for (const char* name : {"allreduce", "allgather", "reducescatter", "broadcast", "reduce"}) {
      for (const bool is_collnet_usable : {true, false}) find_algorithms(name, is_collnet_usable);
    }
    set_variable("NCCL_ALGO", "CollnetChain");
    expect_failure([] { find_algorithms("broadcast", true); }, "no algorithm");
    set_variable("NCCL_ALGO", "allreduce:collnetchain");
    expect_failure([] { find_algorithms("allreduce", false); }, "no algorithm");
  }));
}

TEST_CASE("with the manual's settings, NCCL never falls back on its own network in silence") {
  NcclJob job(1);
  CHECK(job.run([&](std::size_t rank) {
    apply_documented_settings();
    set_variable("NCCL_NET_PLUGIN_REF_COUNT", "");
    Nccl nccl(kNcclReleases[2]);
    const auto open = [&] { return Nccl::Communicator(nccl, job, rank).plugin() != nullptr; };
    expect(open(), "the first communicator has no plugin");
    expect_failure(open, "does not look for the plugin");
    set_variable("NCCL_NET", "");
    expect(!open(), "the plugin was not forgotten");
  }));
}

TEST_CASE("the check of ./dev gpu passes only a trace in which CollNet ran") {
  const bool has_collnet = GENERATE(true, false);
  CAPTURE(has_collnet);
  NcclJob job(2);
  REQUIRE(job.run([&](std::size_t rank) {
    apply_documented_settings();
    Nccl nccl(kNcclReleases.back());
    const Nccl::Communicator communicator(nccl, job, rank);
    if (has_collnet) return run_collectives(communicator, job, rank);
    // NCCL connects CollNet even if it then runs everything on its ring.
    const Plugin& plugin = *communicator.plugin();
    ok(plugin.collnet.close_group(connect_group(plugin, job, rank)));
    const RingLinks links(plugin, job, rank);
    links.pass_round({1000}, 1);
    links.close();
  }));
  CHECK(passes_gpu_check(job, "allreduce=4 net=1000") == has_collnet);
  if (has_collnet) {
    CHECK_FALSE(passes_gpu_check(job, "allreduce=5"));
    CHECK_FALSE(passes_gpu_check(job, "allgather=100"));
    CHECK_FALSE(passes_gpu_check(job, "net=100000"));
  }
}

}  // namespace
}  // namespace sharp::test
