// Usage: mpi-tests SCENARIO...

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <span>
#include <string_view>

#include "harness.hpp"

namespace sharp::test {
namespace {

struct Expected {
  std::mutex mutex;
  std::map<std::string, int> calls;
};

Expected& expected() {
  static Expected all;
  return all;
}

void print_expected() {
  std::string json;
  for (const auto& [collective, calls] : expected().calls) {
    json += (json.empty() ? "\"" : ", \"") + collective + "\": " + std::to_string(calls);
  }
  json = "{" + json + "}\n";
  require(::write(STDOUT_FILENO, json.data(), json.size()) > 0);
}

void one_sum() {
  sum_ranks(MPI_COMM_WORLD);
  expect_taken("allreduce");
}

void sums_without_provider() {
  MPI_Comm copy{};
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  sum_ranks(MPI_COMM_WORLD);
  sum_ranks(copy);
  MPI_Comm_free(&copy);
}

void run(std::span<char*> names) {
  const std::map<std::string_view, void (*)()> scenarios{
      {"address-space", address_space},
      {"awkward-buffers", awkward_buffers},
      {"calls-in-finalize", calls_in_finalize},
      {"collectives-in-callbacks", collectives_in_callbacks},
      {"death", death},
      {"device-memory", device_memory},
      {"disagreement", disagreement},
      {"disagreement-on-world", disagreement_on_world},
      {"disagreement-on-duplicate", disagreement_on_duplicate},
      {"every-constructor", every_constructor},
      {"first-call-joins", first_call_joins},
      {"freed-while-pending", freed_while_pending},
      {"gpu-datatypes", gpu_datatypes},
      {"gpu-failures", gpu_failures},
      {"gpu-fatal-failure", gpu_fatal_failure},
      {"gpu-ignored", gpu_ignored},
      {"gpu-out-of-memory", gpu_out_of_memory},
      {"gpu-pinning", gpu_pinning},
      {"gpu-reused-address", gpu_reused_address},
      {"gpu-twins", gpu_twins},
      {"gpu-votes", gpu_votes},
      {"handle-reused-after-callback", handle_reused_after_callback},
      {"many-communicators", many_communicators},
      {"merged-communicator", merged_communicator},
      {"cached-calls", cached_calls},
      {"handed-back", handed_back},
      {"huge-buffers", huge_buffers},
      {"instructions", instructions},
      {"keeps-mpi-moving", keeps_mpi_moving},
      {"large-counts", large_counts},
      {"layout-twins", layout_twins},
      {"load-library", load_library},
      {"many-buffers", many_buffers},
      {"many-requests", many_requests},
      {"mismatched-parts", mismatched_parts},
      {"mismatches", mismatches},
      {"mixed-requests", mixed_requests},
      {"no-address-space-left", no_address_space_left},
      {"no-data", no_data},
      {"no-descriptors-left", no_descriptors_left},
      {"one-sum", one_sum},
      {"other-job", other_job},
      {"pair-twins", pair_twins},
      {"persistent-in-any-order", persistent_in_any_order},
      {"progress-in-other-calls", progress_in_other_calls},
      {"random-program", random_program},
      {"rank-order-twins", rank_order_twins},
      {"reduction-twins", reduction_twins},
      {"request-twins", request_twins},
      {"requests-never-wait", requests_never_wait},
      {"revocation", revocation},
      {"shared-buffers", shared_buffers},
      {"short-lived-communicators", short_lived_communicators},
      {"sums-without-provider", sums_without_provider},
      {"threads", threads},
      {"threads-with-gpu-contexts", threads_with_gpu_contexts},
      {"threads-with-gpu-queries", threads_with_gpu_queries},
      {"threads-with-random-programs", threads_with_random_programs},
      {"threads-with-requests", threads_with_requests},
      {"user-op-twins", user_op_twins},
      {"vector-twins", vector_twins},
  };
  const bool has_threads = !names.empty() && std::string_view(names[0]).starts_with("threads");
  int provided = 0;
  require(has_threads ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided) == 0
                      : MPI_Init(nullptr, nullptr) == 0,
          "MPI_Init succeeds");
  require(!has_threads || provided == MPI_THREAD_MULTIPLE);

  MPI_Comm parent{};
  MPI_Comm_get_parent(&parent);
  if (parent != MPI_COMM_NULL) be_other_job(parent);
  for (const char* name : names) {
    require(scenarios.contains(name), name);
    scenarios.at(name)();
  }
  MPI_Finalize();
}

}  // namespace

void require(bool holds, const std::string& what, std::source_location where) {
  if (holds) return;
  static_cast<void>(
      std::fprintf(stderr, "FAILED at %s:%u: %s\n", where.file_name(), where.line(), what.c_str()));
  std::_Exit(1);
}

void expect_taken(const std::string& collective, int calls) {
  const std::scoped_lock lock(expected().mutex);
  expected().calls[collective] += calls;
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int size_of(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

void sum_ranks(MPI_Comm comm, int factor) {
  const int own = rank_in(comm) * factor;
  int sum = -1;
  require(MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  require(sum == size_of(comm) * (size_of(comm) - 1) / 2 * factor, "the sum is right");
}

}  // namespace sharp::test

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace sharp::test;
  const std::span names(argv + 1, argv + argc);
  if (!names.empty() && std::string_view(names[0]).starts_with("sessions")) {
    for (const std::string_view name : names) sessions(name != "sessions-left-open");
  } else {
    run(names);
  }
  print_expected();
}
