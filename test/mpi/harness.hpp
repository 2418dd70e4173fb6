#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <source_location>
#include <string>

// The scenarios of mpi-tests, an ordinary MPI program that knows nothing of sharp.
//
// Each says which of its calls the provider should have run. At the end, every process prints those
// counts as JSON, for `taken` in launch.sh to hold against the trace.
namespace sharp::test {

// Ends the job if it does not hold.
void require(bool holds, const std::string& what = "",
             std::source_location where = std::source_location::current());

// `collective` is named as in a trace.
void expect_taken(const std::string& collective, int calls = 1);

int rank_in(MPI_Comm comm);
int size_of(MPI_Comm comm);

// A checked allreduce of the ranks, each times `factor`.
void sum_ranks(MPI_Comm comm, int factor = 1);

// A function that the library may have although these headers do not.
template <class... Arguments>
void call_by_name(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_DEFAULT, name));
  require(function != nullptr && function(arguments...) == MPI_SUCCESS, name);
}

void random_program();
void threads_with_random_programs();

void address_space();
void many_buffers();
void no_address_space_left();
void no_descriptors_left();

void revocation();
void death();

void reduction_twins();
void pair_twins();
void user_op_twins();
void rank_order_twins();

void layout_twins();
void vector_twins();

void request_twins();
void mixed_requests();
void many_requests();
void progress_in_other_calls();
void requests_never_wait();
void freed_while_pending();
void persistent_in_any_order();
void threads_with_requests();

void mismatched_parts();
void mismatches();

void handed_back();
void no_data();
void keeps_mpi_moving();
void awkward_buffers();
void large_counts();
void huge_buffers();
void device_memory();
void disagreement();
void disagreement_on_world();

void gpu_twins();
void gpu_datatypes();
void gpu_reused_address();
void gpu_pinning();
void gpu_votes();
void gpu_out_of_memory();
void gpu_ignored();
void gpu_failures();
void gpu_fatal_failure();
void threads_with_gpu_contexts();
void threads_with_gpu_queries();

void shared_buffers();
void cached_calls();
void load_library();
void instructions();

void short_lived_communicators();
void first_call_joins();
void every_constructor();
void merged_communicator();
void many_communicators();
void handle_reused_after_callback();
void disagreement_on_duplicate();
void threads();
void calls_in_finalize();
void other_job();
void collectives_in_callbacks();
void sessions(bool frees);

// The part of the processes that other_job spawns.
void be_other_job(MPI_Comm parent);

}  // namespace sharp::test
