#include <algorithm>
#include <utility>
#include <vector>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"

namespace sharp {
namespace {

// The leaders' part in alltoall_by_bruck. A bundle is all that one host has for another: a row for
// each sender, with a section for each receiver. Hosts are numbered from this one.
class BruckExchange {
 public:
  // The work buffer starts with a row of the whole input for each rank of this host.
  BruckExchange(PlanBuilder& plan, const Hierarchy& hosts)
      : plan_(&plan),
        hosts_(&hosts),
        count_(hosts.leaders.size()),
        size_(hosts.everybody.size()),
        bundles_(count_),
        free_(hosts.neighbours.size() * size_) {
    for (HostIndex to = 0; to < count_; ++to) {
      for (Rank row = 0; row < hosts.neighbours.size(); ++row) {
        bundles_[to].push_back(row * size_ + hosts.starts[to]);
      }
    }
  }

  // The bundles whose whole distance has this bit set move on by that many hosts.
  void forward(HostIndex bit) {
    const std::uint32_t outbound = free_;
    for (HostIndex distance = bit; distance < count_; distance = (distance + 1) | bit) {
      const Rank width = hosts_->size_of(distance - distance % bit);
      for (const std::uint32_t row : bundles_[distance]) {
        plan_->copy(in_work(row, width), in_work(take(width), width));
      }
    }
    const std::uint32_t inbound = free_;
    for (HostIndex distance = bit; distance < count_; distance = (distance + 1) | bit) {
      const HostIndex travelled = distance % (2 * bit);
      bundles_[distance].resize(hosts_->size_of(count_ - travelled));
      for (std::uint32_t& row : bundles_[distance]) {
        row = take(hosts_->size_of(distance - travelled));
      }
    }
    plan_->receive(hosts_->leaders[count_ - bit], in_work(inbound, free_ - inbound));
    plan_->send(hosts_->leaders[bit], in_work(outbound, inbound - outbound));
    plan_->wait();
  }

  // Once all bundles have arrived: lays out what is for each rank of this host in the order of
  // `everybody`, one rank after another, and returns where that starts.
  std::uint32_t sort() {
    const std::uint32_t first = free_;
    for (Rank receiver = 0; receiver < hosts_->neighbours.size(); ++receiver) {
      for (HostIndex from = 0; from < count_; ++from) {
        for (const std::uint32_t row : bundles_[(count_ - from) % count_]) {
          plan_->copy(in_work(row + receiver), in_work(take(1)));
        }
      }
    }
    return first;
  }

 private:
  std::uint32_t take(std::uint32_t sections) { return std::exchange(free_, free_ + sections); }

  PlanBuilder* plan_;
  const Hierarchy* hosts_;
  HostIndex count_;
  Rank size_;
  std::vector<std::vector<std::uint32_t>> bundles_;  // By distance: where each row is.
  std::uint32_t free_;
};

}  // namespace

// Ranks swap in pairs, several pairs a round. Since a pair's two sections change places, a call in
// place needs room for one round only.
void alltoall_directly(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  plan.lay_out(Layout::of_sections(size, 1));
  for (Rank first = 0; first < size; first += kMaxFanIn) {
    std::vector<Rank> partners;
    for (Rank sum = first; sum < std::min<Rank>(first + kMaxFanIn, size); ++sum) {
      if (const Rank partner = (sum + size - task.rank) % size; partner != task.rank) {
        partners.push_back(partner);
      }
    }
    for (Rank i = 0; i < partners.size(); ++i) {
      plan.receive(partners[i],
                   task.in_place ? in_work_for(partners[i], i) : in_output(partners[i]));
    }
    for (const Rank partner : partners) plan.send(partner, in_input(partner));
    if (first == 0) plan.copy(in_input(task.rank), in_output(task.rank));
    plan.wait();
    for (Rank i = 0; task.in_place && i < partners.size(); ++i) {
      plan.copy(in_work_for(partners[i], i), in_output(partners[i]));
    }
  }
}

std::size_t widest_bundle(const Shape& shape) {
  const std::size_t largest = shape.largest_host();
  return std::max<std::size_t>(shape.size(), largest * largest * (shape.hosts() / 2));
}

// Leaders collect their hosts' inputs, and run the algorithm of Bruck and others (1997) among
// themselves, which takes a logarithmic number of messages where the direct way takes one for each
// pair of ranks.
void alltoall_by_bruck(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  const Hierarchy hosts = Hierarchy::from_own_host(*task.shape, task.rank);
  const Team& here = hosts.neighbours;
  plan.lay_out(Layout::of_sections(size, static_cast<std::uint32_t>(widest_bundle(*task.shape))));
  hosts.pack(plan);
  if (hosts.leads()) {
    in_rounds(plan, 1, here.size(), [&](Rank first, Rank end) {
      for (Rank member = first; member < end; ++member) {
        plan.receive(here[member], in_work(member * size, size));
      }
    });
    BruckExchange exchange(plan, hosts);
    for (HostIndex bit = 1; bit < hosts.leaders.size(); bit *= 2) exchange.forward(bit);
    const std::uint32_t sorted = exchange.sort();
    for (Rank member = 1; member < here.size(); ++member) {
      plan.send(here[member], in_work(sorted + member * size, size));
    }
    plan.copy(in_work(sorted, size), in_work(0, size));
  } else {
    plan.send(here[0], in_work(0, size));
    plan.wait();
    plan.receive(here[0], in_work(0, size));
  }
  plan.wait();
  hosts.unpack(plan);
}

}  // namespace sharp
