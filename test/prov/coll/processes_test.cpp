// Ranks that really run at the same time, as processes and as threads.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <thread>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/ranks.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kRanks = Ranks::kCount;

// Each rank runs `before`, joins, runs some sums, and then runs `after` on its Node.
class Job : public Ranks {
 public:
  template <class Before, class After>
  void start(Before before, After after) {
    Ranks::start(before, [&](Node& node, std::size_t rank) {
      const Membership member = node.join_all();
      check_sums(member, rank, kRanks, 200);
      arrive();
      after(node);
    });
  }

  void await_sums() const { await_arrivals(kRanks); }
};

auto used_only(const char* lane) {
  return [lane](const Node& node) {
    for (const std::string other : {"shm", "peer"}) {
      expect((node.traffic(other.c_str()).sends > 0) == (other == lane),
             "the data took another lane");
    }
  };
}

// Has the kernel take that action on these system calls.
void filter_calls(std::initializer_list<int> calls, std::uint32_t action) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const int call : calls) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(call), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, action));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<std::uint16_t>(filter.size()), filter.data()};
  expect(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
             ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
         "cannot install the filter");
}

// As in a container: no other process may look into this one, nor it into others.
void forbid_ptrace(std::size_t /*rank*/) {
  fi_info* loaded = nullptr;  // While the provider's file can still be read.
  client::check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &loaded), "fi_getinfo");
  fi_freeinfo(loaded);
  expect(::geteuid() != 0 || ::setuid(65534) == 0, "cannot give up root");
  expect(::prctl(PR_SET_DUMPABLE, 0) == 0, "cannot forbid ptrace");
  filter_calls({SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd},
               SECCOMP_RET_ERRNO | EPERM);
}

TEST_CASE("processes share memory without any ptrace right", "[processes]") {
  Job job;
  job.start(forbid_ptrace, used_only("shm"));
  CHECK(job.succeeds());
}

// Gathers long sections at rank 0, and checks them, until a call fails. Returns its error.
int gather_until_error(Node& node, std::size_t rank) {
  constexpr std::size_t kCount = 300'000;
  const Membership member = node.join_all();
  std::vector<std::uint64_t> input(kCount);
  std::vector<std::uint64_t> output(rank == 0 ? kRanks * kCount : 0);
  for (std::uint64_t first = 0;; first += kRanks * kCount) {
    std::iota(input.begin(), input.end(), first + rank * kCount);
    Call call;
    expect(fi_gather(node.ep.get(), input.data(), kCount, nullptr, output.data(), nullptr,
                     member.address, node.address_of[0], FI_UINT64, 0, &call) == 0,
           "refused");
    if (const int error = node.await(call); error != 0) return error;
    for (std::size_t i = 0; i < output.size(); i += 61) {
      expect(output[i] == first + i, "wrong data");
    }
  }
}

TEST_CASE("a sender that dies or stops in its single copy does not hold up the error",
          "[processes]") {
  const bool dies = GENERATE(true, false);
  const ScopedEnvironment environment(
      Variables{{"FI_SHARP_SINGLE_COPY", "64k"}, {"FI_SHARP_TIMEOUT", dies ? "60s" : "5s"}});
  Ranks ranks;
  ranks.start(
      [&](std::size_t rank) {
        ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // For Yama.
        if (rank != 1) return;
        static_cast<void>(std::signal(
            SIGSYS, dies ? +[](int) { ::kill(::getpid(), SIGKILL); }
                         : +[](int) { ::kill(::getpid(), SIGSTOP); }));
        filter_calls({SYS_process_vm_writev}, SECCOMP_RET_TRAP);
      },
      [&](Node& node, std::size_t rank) {
        const int error = gather_until_error(node, rank);
        expect(error == (dies ? FI_EHOSTUNREACH : FI_ETIMEDOUT), fi_strerror(error));
        ranks.arrive();
        poll_until([&] { node.progress(); }, [&] { return ranks.arrivals() == kRanks - 1; });
      });
  for (const std::size_t rank : {0UL, 2UL, 3UL}) CHECK(ranks.children()[rank].succeeds());
}

TEST_CASE("each inner provider carries collectives, and ranks that leave at once strand nobody",
          "[processes]") {
  const std::string inner = GENERATE(as<std::string>(), "tcp;ofi_rxm", plain_tcp(), "shm");
  const ScopedEnvironment environment(Variables{{"FI_SHARP_PEER_PROVIDER", inner},
                                                {"FI_SHARP_LANES", "peer"},
                                                {"FI_SHARP_IFACE", inner == "shm" ? "" : "lo"}});
  Job job;
  job.start(nothing, [&](const Node& node) {
    used_only("peer")(node);
    const std::uint32_t protocol = node.info->ep_attr->protocol;
    expect((protocol == FI_PROTO_RXM) == (inner == "tcp;ofi_rxm") &&
               (protocol == FI_PROTO_SHM) == (inner == "shm"),
           "another inner provider was used");
  });
  CAPTURE(inner);
  CHECK(job.succeeds());
}

TEST_CASE("when one process can have no shared memory, all do without", "[processes]") {
  Job job;
  job.start(
      [](std::size_t rank) {
        const rlimit none{0, 0};
        static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // The warning may be bound for a file.
        if (rank == 2) ::setrlimit(RLIMIT_FSIZE, &none);
      },
      used_only("peer"));
  CHECK(job.succeeds());
}

TEST_CASE("shared memory has no name, so killed ranks leave nothing, and a rerun works",
          "[processes]") {
  Job job;
  job.start(nothing, [](const Node&) { ::pause(); });
  job.await_sums();
  const std::string process = std::to_string(job.children()[0].pid());
  for (const std::string& mapping : lines_of("/proc/" + process + "/maps")) {
    if (mapping.at(mapping.find(' ') + 4) != 's') continue;
    CHECK_THAT(mapping, contains("(deleted)") || contains(".cache"));
  }
  CHECK(mapped_segments(process) == kRanks);

  for (Child& child : job.children()) child.kill();
  Job again;
  again.start(nothing, used_only("shm"));
  CHECK(again.succeeds());
}

TEST_CASE("under FI_THREAD_SAFE, threads drive different groups of one endpoint", "[processes]") {
  World world(2, {.client = {.threading = FI_THREAD_SAFE}});
  const std::array teams{world.join(), world.join(), world.join()};
  std::array<std::array<std::atomic<bool>, 3>, 2> done{};
  std::atomic<int> wrong = 0;

  const auto drive = [&](std::size_t rank, std::size_t group) {
    for (int round = 1; round <= 300; ++round) {
      std::vector<int> data(round % 10 == 0 ? 50000U : 3U, round);
      if (fi_allreduce(world[rank].ep.get(), data.data(), data.size(), nullptr, data.data(),
                       nullptr, teams[group][rank].address, FI_INT32, FI_SUM, 0,
                       &done[rank][group]) != 0) {
        ++wrong;
      }
      const auto poll = [&] {  // Any thread may read any completion.
        fi_cq_tagged_entry entry{};
        if (fi_cq_read(world[rank].cq.get(), &entry, 1) == 1) {
          *static_cast<std::atomic<bool>*>(entry.op_context) = true;
        }
      };
      poll_until(poll, [&] { return done[rank][group].exchange(false); });
      if (std::ranges::count(data, 2 * round) != std::ssize(data)) ++wrong;
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(6);
    for (std::size_t i = 0; i < 6; ++i) threads.emplace_back(drive, i / 3, i % 3);
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace sharp::test
