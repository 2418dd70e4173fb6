#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "summary.hpp"

// The report's figures, as SVG. No text from a trace goes into them.
namespace sharp::trace {

// Shares out the ranks among a number of rows or columns that can be told apart.
class RankAxis {
 public:
  explicit RankAxis(Rank ranks);

  std::size_t bins() const { return (ranks_ + per_bin_ - 1) / per_bin_; }
  Rank per_bin() const { return per_bin_; }
  std::size_t bin_of(Rank rank) const { return rank / per_bin_; }
  std::string name(std::size_t bin) const;

 private:
  Rank ranks_;
  Rank per_bin_;
};

// The bytes that each rank has sent to each.
class TrafficMatrix {
 public:
  explicit TrafficMatrix(const Job& job);

  void add(const Record& record, const Origin& origin);
  std::string draw() const;

 private:
  const Job* job_;
  RankAxis axis_;
  std::vector<std::uint64_t> bytes_;
};

// The share of each moment that each rank has spent in collectives and other MPI.
class ActivityMap {
 public:
  explicit ActivityMap(const Job& job);

  void add(const Record& record, const Origin& origin);
  std::string draw() const;

 private:
  static constexpr std::size_t kMoments = 300;
  using Moments = std::array<double, kMoments>;

  Moments least_busy(std::size_t bin) const;

  RankAxis axis_;
  Period period_;
  std::map<Rank, Moments> busy_;
  std::vector<bool> is_unfinished_;  // By bin and moment.
};

std::string draw_time_split(const Summary& summary, const RankAxis& axis);
std::string draw_sizes(const SizeCounts& counts);
std::string draw_stragglers(const Summary& summary);

}  // namespace sharp::trace
