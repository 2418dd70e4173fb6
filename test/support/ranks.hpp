#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "support/child.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"

namespace sharp::test {

// Four processes, each with a Node that knows the others' addresses.
class Ranks {
 public:
  static constexpr std::size_t kCount = 4;

  Ranks()
      : board_(new(::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Board{}) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() { ::munmap(board_, sizeof(Board)); }

  // Each runs `before(rank)`, opens its Node, and runs `body(node, rank)`.
  template <class Before, class Body>
  void start(Before before, Body body) {
    for (std::size_t rank = 0; rank < kCount; ++rank) {
      children_.emplace_back([&] {
        before(rank);
        Node node;
        std::ranges::copy(node.name(), board_->names[rank].begin());
        ++board_->named;
        await(board_->named, kCount);
        for (const auto& other : board_->names) {
          node.address_of.push_back(node.insert({other.begin(), other.end()}));
        }
        body(node, rank);
      });
    }
  }

  // Any of the processes may wait for so many calls of arrive() in all.
  void arrive() const { ++board_->arrivals; }
  std::size_t arrivals() const { return board_->arrivals; }
  void await_arrivals(std::size_t count) const { await(board_->arrivals, count); }

  bool succeeds() { return std::ranges::all_of(children_, &Child::succeeds); }
  std::vector<Child>& children() { return children_; }

 private:
  struct Board {
    std::array<std::array<std::byte, 64>, kCount> names;
    std::atomic<std::size_t> named;
    std::atomic<std::size_t> arrivals;
  };

  static void await(const std::atomic<std::size_t>& counter, std::size_t count) {
    poll_until([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); },
               [&] { return counter >= count; });
  }

  Board* board_;
  std::vector<Child> children_;
};

// For Ranks::start.
inline void nothing(std::size_t /*rank*/) {}

// Sums of many sizes, from none to 1.6 MB. Throws if one is wrong.
inline void check_sums(const Membership& member, std::size_t rank, std::size_t ranks,
                       std::size_t rounds) {
  for (std::size_t round = 0; round < rounds; ++round) {
    std::vector<std::uint64_t> data(round % 16 == 1 ? 200000 : round, (rank + 1) * round);
    Call call;
    expect(member.allreduce(data.data(), data.data(), data.size(), DataType::uint64, ReduceOp::sum,
                            call) == 0,
           "refused");
    expect(member.node->await(call) == 0, call.text);
    expect(std::ranges::count(data, round * ranks * (ranks + 1) / 2) == std::ssize(data),
           "wrong sum");
  }
}

}  // namespace sharp::test
