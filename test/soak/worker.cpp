#include <poll.h>

#include <algorithm>
#include <list>
#include <random>
#include <thread>

#include "soak/orders.hpp"
#include "support/child.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"
#include "tools/bench/exercise.hpp"
#include "tools/bench/footprint.hpp"

namespace sharp::soak {
namespace {

using test::Call;
using test::expect;

constexpr int kGroups = 4;
constexpr int kCollectivesEach = 12;

struct Collective {
  tools::Exercise exercise;
  Call call{};
};

struct Group {
  std::vector<std::size_t> members;
  std::uint64_t seed = 0;
  Call joined{};
  client::Open<fid_mc> handle{};
  std::list<Collective> collectives{};
};

class Worker {
 public:
  Worker(int socket, std::size_t rank) : socket_(socket), rank_(rank) {
    Name own{};
    std::ranges::copy(node_.name(), own.begin());
    tell(socket, own);
  }

  void serve() {
    while (true) {
      for (pollfd news{socket_, POLLIN, 0}; ::poll(&news, 1, 1) == 0;) node_.progress();
      orders_ = hear<Orders>(socket_);
      if (orders_.ranks == 0) return;
      learn_names();
      tell(socket_, run_round());
    }
  }

 private:
  void learn_names() {
    node_.address_of.resize(orders_.ranks, FI_ADDR_NOTAVAIL);
    for (std::size_t rank = 0; rank < orders_.ranks; ++rank) {
      fi_addr_t& address = node_.address_of[rank];
      if (std::exchange(names_[rank], orders_.names[rank]) == orders_.names[rank]) continue;
      if (address != FI_ADDR_NOTAVAIL) {
        client::check(fi_av_remove(node_.av.get(), &address, 1, 0), "fi_av_remove");
      }
      address = node_.insert({names_[rank].begin(), names_[rank].end()});
    }
  }

  Report run_round() {
    report_ = {};
    {
      std::mt19937_64 random(orders_.seed);
      std::vector<std::size_t> all = test::first_nodes(orders_.ranks);
      // A member that dies before it has met the others would be left to the time-out.
      std::list<Group> groups(1);
      groups.front() = {all, random()};
      start_join(groups.front());
      expect(await(groups.front().joined) == 0, groups.front().joined.text);
      tell(socket_, true);

      for (int i = 1; i < kGroups; ++i) {
        std::ranges::shuffle(all, random);
        Group group{
            {all.begin(), all.begin() + static_cast<std::ptrdiff_t>(1 + random() % all.size())},
            random()};
        if (rank_in(group, rank_) != kNobody) start_join(groups.emplace_back(std::move(group)));
      }
      for (Group& group : groups) {
        if (has_succeeded(group, group.joined)) post_collectives(group);
      }
      for (const Group& group : groups) check_collectives(group);
    }
    report_.memory = tools::memory_in_use();
    report_.descriptors = test::count_entries("/proc/self/fd");
    return report_;
  }

  static std::size_t rank_in(const Group& group, std::size_t worker) {
    const auto found = std::ranges::find(group.members, worker);
    return found == group.members.end() ? kNobody
                                        : static_cast<std::size_t>(found - group.members.begin());
  }

  void start_join(Group& group) {
    group.handle = node_.start_join(group.members, group.joined, std::to_string(group.seed)).handle;
  }

  // The victim leaves out the last, a barrier, so that its death is always noticed.
  void post_collectives(Group& group) {
    std::mt19937_64 random(group.seed);
    const std::size_t size = group.members.size();
    for (int left = kCollectivesEach; left >= (rank_ == orders_.victim ? 1 : 0); --left) {
      const auto collective = left == 0 ? FI_BARRIER : static_cast<fi_collective_op>(random() % 9);
      const std::size_t longest = random() % 4 == 0 ? 400000 / size : 30;
      const tools::Exercise::Terms terms{collective, size, random() % longest, random() % size,
                                         static_cast<tools::Exercise::Placement>(random() % 3)};
      auto& [exercise, call] =
          group.collectives.emplace_back(Collective{{terms, rank_in(group, rank_)}});
      exercise.fill(static_cast<std::uint32_t>(random()));
      client::check(exercise.post(node_.ep.get(), fi_mc_addr(group.handle.get()),
                                  node_.address_of[group.members[terms.root]], &call),
                    "a collective");
    }
  }

  void check_collectives(const Group& group) {
    for (const auto& [exercise, call] : group.collectives) {
      if (!has_succeeded(group, call)) continue;
      const std::optional<std::string> error = exercise.find_error();
      expect(!error, "WRONG RESULT: " + error.value_or(""));
      ++report_.right;
    }
    // Closing its groups would tell the others before its death does.
    while (rank_ == orders_.victim) await(Call());
  }

  // Throws for an error that does not name the victim.
  bool has_succeeded(const Group& group, const Call& call) {
    if (await(call) == 0) return true;
    const std::size_t victim = rank_in(group, orders_.victim);
    expect(victim != kNobody &&
               call.text.find("rank " + std::to_string(victim) + " ") != std::string::npos,
           "an error does not name the victim: " + call.text);
    ++report_.failed;
    report_.last_failure = std::chrono::steady_clock::now().time_since_epoch().count();
    return false;
  }

  int await(const Call& call) const {
    std::size_t polls = 0;
    test::poll_until(
        [&] {
          node_.progress();
          if (++polls > 1000 && polls % 4 == 0) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
          }
        },
        [&] { return call.completions > 0; });
    return call.error;
  }

  int socket_;
  std::size_t rank_;
  test::Node node_{{.caps = FI_COLLECTIVE}};
  std::array<Name, kMostRanks> names_{};
  Orders orders_;
  Report report_;
};

}  // namespace

void work(int socket, std::size_t rank) {
  Worker(socket, rank).serve();
}

}  // namespace sharp::soak
