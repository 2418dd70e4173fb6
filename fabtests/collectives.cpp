// The rules of fi_collective(3) and fi_av_set(3).

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <thread>

#include "base/collective.hpp"
#include "harness.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::fabtests {
namespace {

using tools::Exercise;
constexpr std::uint64_t kCaps = FI_MSG | FI_COLLECTIVE;

// A call, from posting to checking. `members` are the group's ranks in the job.
struct Posted {
  Posted(const Rank& self, fi_addr_t group, std::span<const std::size_t> members,
         Exercise::Terms terms, std::size_t round = 0, std::uint64_t flags = 0)
      : exercise(terms, static_cast<std::size_t>(std::ranges::find(members, self.rank()) -
                                                 members.begin())) {
    exercise.fill(static_cast<std::uint32_t>(round));
    self.post(kCollectiveNames.at(terms.collective), [&] {
      return exercise.post(self.ep.get(), group, self.addresses[members[terms.root]], &call, flags);
    });
  }

  void finish(const Rank& self) const {
    expect(self.await(call) == 0, "the collective succeeds");
    expect(call.completions == 1, "a collective has one completion");
    const std::optional<std::string> error = exercise.find_error();
    expect(!error, error.value_or(""));
  }

  Exercise exercise;
  Call call;
};

std::vector<std::size_t> everybody(const Job& job) {
  std::vector<std::size_t> ranks(job.ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

template <fi_collective_op Collective>
void gives_its_result(const Job& job) {
  const Rank self(job, kCaps);
  fi_collective_attr attr{};
  attr.op = Collective == FI_ALLREDUCE || Collective == FI_REDUCE || Collective == FI_REDUCE_SCATTER
                ? FI_SUM
                : FI_NOOP;
  attr.datatype = Collective == FI_BARRIER ? FI_VOID : FI_UINT32;
  if (fi_query_collective(self.domain.get(), Collective, &attr, 0) != 0) {
    throw Skip("fi_query_collective says no");
  }
  expect(attr.max_members >= job.ranks(), "fi_query_collective gives max_members");

  const Group group = self.join();
  for (std::size_t round = 0; round < job.iterations; ++round) {
    for (const std::size_t count :
         {std::size_t{0}, std::size_t{1}, std::size_t{257}, job.size / 4}) {
      const auto placement = static_cast<Exercise::Placement>(round % 3);
      Posted(self, group.address(), everybody(job),
             {Collective, job.ranks(), count, (round + count) % job.ranks(), placement}, round)
          .finish(self);
    }
  }
}

void barrier_waits_for_the_last(const Job& job) {
  const Rank self(job, kCaps);
  const Group group = self.join();
  if (job.rank() == 1) self.barrier();
  const Posted barrier(self, group.address(), everybody(job), {FI_BARRIER, job.ranks(), 0});
  if (job.rank() != 1) {
    for (int poll = 0; poll < 2000; ++poll) self.progress();
    expect(barrier.call.completions == 0, "no barrier ends before all have called it");
    self.barrier();
  }
  barrier.finish(self);
}

// Several hundred are posted before any is polled for, on two groups, in opposite orders.
void calls_match_by_order(const Job& job) {
  const Rank self(job, kCaps);
  const std::array groups{self.join(), self.join()};
  std::deque<Posted> calls;
  for (std::size_t turn = 0; turn < 2; ++turn) {
    const std::size_t which = (turn + job.rank()) % 2;
    for (std::size_t round = 0; round < 150; ++round) {
      calls.emplace_back(
          self, groups.at(which).address(), everybody(job),
          Exercise::Terms{round % 3 == 0 ? FI_BARRIER : FI_ALLREDUCE, job.ranks(), round + which},
          round);
    }
  }
  for (const Posted& call : calls) call.finish(self);
}

void ranks_follow_the_set(const Job& job) {
  const Rank self(job, kCaps);
  std::vector<std::size_t> members = everybody(job);
  std::ranges::reverse(members);
  const Group group = self.join(members);
  for (const fi_collective_op collective : {FI_ALLGATHER, FI_SCATTER, FI_BROADCAST}) {
    Posted(self, group.address(), members, {collective, job.ranks(), 3, 0}).finish(self);
  }
}

void only_members_join(const Job& job) {
  const Rank self(job, kCaps);
  std::vector<std::size_t> members = everybody(job);
  std::erase_if(members, [&](std::size_t rank) { return rank % 2 != job.rank() % 2; });
  const Group group = self.join(members);
  Posted(self, group.address(), members, {FI_ALLREDUCE, members.size(), 100}).finish(self);
}

// An allocator soon gives a new group the address of a closed one.
void closed_groups_are_forgotten(const Job& job) {
  const Rank self(job, kCaps);
  std::vector<std::size_t> members = everybody(job);
  for (std::size_t round = 0; round < 3 * job.iterations; ++round) {
    std::ranges::rotate(members, members.begin() + 1);
    const Group group = self.join(members);
    Posted(self, group.address(), members, {FI_ALLGATHER, job.ranks(), 5}, round).finish(self);
    self.barrier();
  }
}

void completions_are_flagged(const Job& job) {
  const Rank self(job, kCaps,
                  [](auto& options) { options.cq_bind_flags |= FI_SELECTIVE_COMPLETION; });
  const Group group = self.join();
  const Exercise::Terms terms{FI_ALLREDUCE, job.ranks(), 10};
  const Posted silent(self, group.address(), everybody(job), terms);
  const Posted reported(self, group.address(), everybody(job), terms, 1, FI_COMPLETION);
  reported.finish(self);
  expect((reported.call.entry.flags & FI_COLLECTIVE) != 0,
         "the completion is flagged FI_COLLECTIVE");
  expect(silent.call.completions == 0,
         "under FI_SELECTIVE_COMPLETION, only FI_COMPLETION gives one");
}

void disagreement_is_an_error(const Job& job) {
  const Rank self(job, kCaps);
  const Group group = self.join();
  const Posted call(self, group.address(), everybody(job),
                    {FI_ALLREDUCE, job.ranks(), job.rank() == 1 ? 5U : 4U});
  expect(self.await(call.call) == FI_EINVAL, "members that give different counts get FI_EINVAL");
  self.barrier();
}

void blocking_read_wakes(const Job& job) {
  const Rank self(job, kCaps, [](auto& options) { options.wait = FI_WAIT_FD; });
  const Group group = self.join();
  for (std::size_t round = 0; round < job.iterations; ++round) {
    if (job.rank() == round % job.ranks()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    const Posted call(self, group.address(), everybody(job),
                      {FI_ALLREDUCE, job.ranks(), job.size / 4}, round);
    fi_cq_tagged_entry entry{};
    const auto start = client::Clock::now();
    expect(fi_cq_sread(self.cq.get(), &entry, 1, nullptr, 50000) == 1 &&
               entry.op_context == &call.call &&
               client::Clock::now() - start < std::chrono::seconds(50),
           "fi_cq_sread returns a collective's completion before its time is up");
    expect(!call.exercise.find_error(), "the result is right");
  }
}

constexpr auto kCases = std::to_array<Case>({
    {"barrier", gives_its_result<FI_BARRIER>},
    {"broadcast", gives_its_result<FI_BROADCAST>},
    {"alltoall", gives_its_result<FI_ALLTOALL>},
    {"allreduce", gives_its_result<FI_ALLREDUCE>},
    {"allgather", gives_its_result<FI_ALLGATHER>},
    {"reduce_scatter", gives_its_result<FI_REDUCE_SCATTER>},
    {"reduce", gives_its_result<FI_REDUCE>},
    {"scatter", gives_its_result<FI_SCATTER>},
    {"gather", gives_its_result<FI_GATHER>},
    {"late member", barrier_waits_for_the_last},
    {"order of calls", calls_match_by_order},
    {"order of the set", ranks_follow_the_set},
    {"subsets", only_members_join},
    {"closed groups", closed_groups_are_forgotten},
    {"disagreement", disagreement_is_an_error},
    {"blocking read", blocking_read_wakes},
    {"completion flags", completions_are_flagged},
});

}  // namespace
}  // namespace sharp::fabtests

int main(int argc, char** argv) {
  return sharp::fabtests::run(argc, argv, "Tests collectives.", sharp::fabtests::kCases);
}
