#include "pictures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace sharp::trace {
namespace {

constexpr std::size_t kMostRankBins = 128;
constexpr double kLeft = 52;  // Room for an axis.

// Pale to dark, evenly in lightness, so that it survives colour blindness and printing.
constexpr std::array kRamp{"#f3f6fa", "#d9e6f3", "#b5d0e9", "#8ab5db",
                           "#5e97ca", "#3b78b4", "#225a98", "#0f3d73"};
constexpr const char* kAlertColour = "#d1495b";

constexpr double real(auto number) {
  return static_cast<double>(number);
}

class Svg {
 public:
  Svg(double width, double height, std::string_view label)
      : text_(fmt::format(
            R"(<svg role="img" aria-label="{0}" viewBox="0 0 {1} {2:.0f}" width="{1}">)", label,
            width, height)) {}

  void box(double x, double y, double width, double height, const char* colour,
           std::string_view tip = {}) {
    text_ += fmt::format(R"(<rect x="{:.5g}" y="{:.5g}" width="{:.4g}" height="{:.4g}" fill="{}")",
                         x, y, width, height, colour);
    text_ += tip.empty() ? "/>" : fmt::format("><title>{}</title></rect>", tip);
  }

  // `style` is among the classes of the report's style sheet.
  void label(double x, double y, std::string_view style, std::string_view words) {
    text_ += fmt::format(R"(<text x="{:.5g}" y="{:.5g}" class="{}">{}</text>)", x, y, style, words);
  }

  void legend(double x, double y, std::string_view least, std::string_view most) {
    constexpr double kStep = 18;
    label(x - 6, y + 6, "end", least);
    for (std::size_t level = 1; level < kRamp.size(); ++level) {
      box(x + real(level - 1) * kStep, y, kStep, 12, kRamp[level]);
    }
    label(x + real(kRamp.size() - 1) * kStep + 6, y + 6, "start", most);
  }

  std::string finish() { return std::move(text_) + "</svg>"; }

 private:
  std::string text_;
};

// Calls `mark(offset, rank)` at round numbers of ranks, along bins of this length.
void mark_ranks(const RankAxis& axis, double bin_length, auto mark) {
  constexpr double kLeastGap = 22;
  const std::size_t stride =
      std::bit_ceil(static_cast<std::size_t>(std::ceil(kLeastGap / bin_length)));
  for (std::size_t bin = 0; bin < axis.bins(); bin += stride) {
    mark((real(bin) + 0.5) * bin_length, std::to_string(bin * axis.per_bin()));
  }
}

// Rounds up, so that any share above zero is visible.
std::size_t level_of(double share) {
  return static_cast<std::size_t>(std::ceil(std::clamp(share, 0.0, 1.0) * real(kRamp.size() - 1)));
}

}  // namespace

RankAxis::RankAxis(Rank ranks)
    : ranks_(std::max(ranks, 1U)),
      per_bin_(std::bit_ceil(static_cast<Rank>((ranks_ + kMostRankBins - 1) / kMostRankBins))) {}

std::string RankAxis::name(std::size_t bin) const {
  const std::size_t first = bin * per_bin_;
  const std::size_t last = std::min<std::size_t>(first + per_bin_, ranks_) - 1;
  return first == last ? fmt::format("rank {}", first) : fmt::format("ranks {}-{}", first, last);
}

TrafficMatrix::TrafficMatrix(const Job& job)
    : job_(&job), axis_(job.size()), bytes_(axis_.bins() * axis_.bins()) {}

void TrafficMatrix::add(const Record& record, const Origin& origin) {
  if (record.status != SHARP_UCS_OK) return;
  Rank from = origin.endpoint->rank;
  Rank to = SHARP_TRACE_NO_RANK;
  std::uint64_t bytes = 0;
  if (record.type == SHARP_TRACE_TRANSFER && record.as.transfer.direction == SHARP_DIRECTION_SEND) {
    to = job_->rank_of_member(record.as.transfer.group, record.as.transfer.peer);
    bytes = record.as.transfer.bytes;
  } else if (record.type == SHARP_TRACE_POINT_TO_POINT &&
             record.as.point_to_point.direction == SHARP_DIRECTION_SEND) {
    to = job_->rank_of_name(record.as.point_to_point.peer);
    bytes = record.as.point_to_point.bytes;
    if (record.as.point_to_point.kind == SHARP_KIND_GET) std::swap(from, to);
  }
  if (std::max(from, to) < job_->size()) {
    bytes_[axis_.bin_of(from) * axis_.bins() + axis_.bin_of(to)] += bytes;
  }
}

std::string TrafficMatrix::draw() const {
  constexpr double kTop = 40;
  const std::size_t bins = axis_.bins();
  const double side = bins > 16 ? 512 : 400;
  const double cell = side / real(bins);
  const double gap = cell >= 12 ? 1 : 0;
  const std::uint64_t most = std::ranges::max(bytes_);
  // The scale spans a factor of 16 or more, so that slight differences look slight.
  std::uint64_t least = std::max<std::uint64_t>(most / 16, 1);
  for (const std::uint64_t bytes : bytes_) least = bytes > 0 ? std::min(least, bytes) : least;

  Svg svg(kLeft + side + 12, kTop + side + 34, "Bytes sent by each rank to each");
  svg.label(kLeft + side / 2, 10, "middle", "to rank");
  svg.label(0, kTop - 12, "start", "from");
  svg.box(kLeft, kTop, side, side, kRamp[0]);
  mark_ranks(axis_, cell, [&](double offset, const std::string& rank) {
    svg.label(kLeft + offset, kTop - 12, "middle", rank);
    svg.label(kLeft - 8, kTop + offset, "end", rank);
  });
  for (std::size_t i = 0; i < bytes_.size(); ++i) {
    if (bytes_[i] == 0) continue;
    // Logarithmic, since one heavy pair would otherwise hide all the rest.
    const double share = most <= least ? 1
                                       : std::log(real(bytes_[i]) / real(least)) /
                                             std::log(real(most) / real(least));
    const std::size_t level = std::max<std::size_t>(level_of(share), 1);
    const double x = kLeft + real(i % bins) * cell;
    const double y = kTop + real(i / bins) * cell;
    svg.box(x, y, cell - gap, cell - gap, kRamp[level],
            fmt::format("{} to {}: {}", axis_.name(i / bins), axis_.name(i % bins),
                        format_bytes(bytes_[i])));
    if (cell >= 50) {
      svg.label(x + cell / 2, y + cell / 2, level > 4 ? "middle light" : "middle",
                format_bytes(bytes_[i]));
    }
  }
  if (most > 0) {
    svg.legend(kLeft + side / 2 - 63, kTop + side + 16, format_bytes(least), format_bytes(most));
  }
  return svg.finish();
}

ActivityMap::ActivityMap(const Job& job)
    : axis_(job.size()), period_(job.working_period()), is_unfinished_(axis_.bins() * kMoments) {}

void ActivityMap::add(const Record& record, const Origin& origin) {
  if (activity_of(record, *origin.process) == Activity::none || period_.length() == 0) return;
  if (!is_open(record) && origin.process->job_time(record.end) < period_.begin) return;
  const auto moment_of = [&](std::uint64_t time) {
    return real(std::clamp(origin.process->job_time(time), period_.begin, period_.end) -
                period_.begin) /
           real(period_.length()) * kMoments;
  };
  const double from = moment_of(record.begin);
  const double to = moment_of(is_open(record) ? origin.process->last_alive() : record.end);
  const std::size_t row = axis_.bin_of(origin.endpoint->rank) * kMoments;
  Moments& busy = busy_[origin.endpoint->rank];
  for (auto moment = static_cast<std::size_t>(from); moment < kMoments && real(moment) <= to;
       ++moment) {
    busy[moment] += std::min(to, real(moment + 1)) - std::max(from, real(moment));
    if (record.status != SHARP_UCS_OK) is_unfinished_[row + moment] = true;
  }
}

// A mean would hide the one rank that the rest of its row are waiting for.
ActivityMap::Moments ActivityMap::least_busy(std::size_t bin) const {
  const auto first = busy_.lower_bound(static_cast<Rank>(bin) * axis_.per_bin());
  const auto end = busy_.lower_bound(static_cast<Rank>(bin + 1) * axis_.per_bin());
  Moments least = first != end ? first->second : Moments{};
  for (auto rank = first; rank != end; ++rank) {
    std::ranges::transform(least, rank->second, least.begin(), std::ranges::min);
  }
  return least;
}

std::string ActivityMap::draw() const {
  constexpr double kWidth = 1020;
  constexpr double kStep = kWidth / kMoments;
  constexpr double kTop = 24;
  const double height = std::clamp(std::floor(400 / real(axis_.bins())), 3.0, 28.0);
  const double bottom = kTop + height * real(axis_.bins());

  Svg svg(kLeft + kWidth + 36, bottom + 56,
          "The share of time that each rank spent in collectives and MPI");
  svg.label(0, 10, "start", "rank");
  mark_ranks(axis_, height, [&](double offset, const std::string& rank) {
    svg.label(kLeft - 8, kTop + offset, "end", rank);
  });
  for (std::size_t bin = 0; bin < axis_.bins(); ++bin) {
    const Moments busy = least_busy(bin);
    const auto colour_at = [&](std::size_t moment) {
      return is_unfinished_[bin * kMoments + moment] ? kAlertColour : kRamp[level_of(busy[moment])];
    };
    for (std::size_t first = 0, next = 1; first < kMoments; first = next++) {
      while (next < kMoments && colour_at(next) == colour_at(first)) ++next;
      svg.box(kLeft + real(first) * kStep, kTop + real(bin) * height, real(next - first) * kStep,
              height >= 12 ? height - 2 : height, colour_at(first));
    }
  }
  constexpr std::uint64_t kTicks = 6;
  for (std::uint64_t tick = 0; tick <= kTicks; ++tick) {
    const double x = kLeft + kWidth * real(tick) / kTicks;
    svg.box(x - 0.5, bottom, 1, 5, "#667");
    svg.label(x, bottom + 15, "middle",
              tick == 0 ? "0" : format_duration(period_.length() / kTicks * tick));
  }
  svg.legend(kLeft + 60, bottom + 38, "briefly", "all the time");
  svg.box(kLeft + 300, bottom + 38, 18, 12, kAlertColour);
  svg.label(kLeft + 324, bottom + 44, "start", "in one that failed or never ended");
  return svg.finish();
}

std::string draw_time_split(const Summary& summary, const RankAxis& axis) {
  struct Part {
    std::uint64_t Times::* time;
    const char* name;
    const char* colour;
    const char* style;
  };
  constexpr std::array kParts{Part{&Times::computation, "computation", "#c9d1db", "middle"},
                              Part{&Times::collectives, "collectives", kRamp[6], "middle light"},
                              Part{&Times::other_mpi, "other MPI", "#e9b44c", "middle"}};
  constexpr double kWidth = 1020;
  constexpr double kTop = 40;
  const double height = std::clamp(std::floor(256 / real(axis.bins())), 2.0, 22.0);
  const double bottom = kTop + height * real(axis.bins());
  Svg svg(kLeft + kWidth + 36, bottom + 28,
          "Each rank's time in computation, collectives and other MPI");

  const auto draw_bar = [&](double y, double thickness, const std::string& who,
                            const Times& times) {
    double x = kLeft;
    for (const Part& part : kParts) {
      const std::uint64_t time = times.*part.time;
      if (time == 0) continue;
      const double width = kWidth * real(time) / real(times.total());
      const std::string share = format_share(time, times.total());
      svg.box(x, y, width, thickness, part.colour,
              fmt::format("{}: {} in {}, {}", who, format_duration(time), part.name, share));
      if (thickness >= 14 && width >= 44) {
        svg.label(x + width / 2, y + thickness / 2, part.style, share);
      }
      x += width;
    }
  };
  svg.label(kLeft - 8, 15, "end", "all");
  draw_bar(0, 30, "all ranks", summary.times);

  std::map<std::size_t, Times> bins;
  for (const auto& [rank, row] : summary.ranks) bins[axis.bin_of(rank)] += row.times;
  for (const auto& [bin, times] : bins) {
    draw_bar(kTop + real(bin) * height, height >= 12 ? height - 2 : height, axis.name(bin), times);
  }
  mark_ranks(axis, height, [&](double offset, const std::string& rank) {
    svg.label(kLeft - 8, kTop + offset, "end", rank);
  });
  double x = kLeft;
  for (const Part& part : kParts) {
    svg.box(x, bottom + 10, 18, 12, part.colour);
    svg.label(x + 24, bottom + 16, "start", part.name);
    x += 130;
  }
  return svg.finish();
}

std::string draw_sizes(const SizeCounts& counts) {
  constexpr double kWidth = 480;
  constexpr double kHeight = 120;
  constexpr double kTop = 18;
  const auto is_used = [](std::uint64_t count) { return count > 0; };
  const auto first =
      static_cast<std::size_t>(std::ranges::find_if(counts, is_used) - counts.begin());
  const auto end = static_cast<std::size_t>(
      std::find_if(counts.rbegin(), counts.rend(), is_used).base() - counts.begin());
  const std::uint64_t most = std::ranges::max(counts);

  Svg svg(kWidth + 48, kTop + kHeight + 26, "How many there were of each size");
  svg.box(24, kTop + kHeight, kWidth, 1, "#667");
  const double step = std::min(kWidth / real(std::max(end, first + 1) - first), 64.0);
  const auto stride = static_cast<std::size_t>(std::ceil(58 / step));
  for (std::size_t size = first; size < end; ++size) {
    const double x = 24 + real(size - first) * step;
    const std::string limit = format_bytes(class_limit(size));
    if ((size - first) % stride == 0) svg.label(x + step / 2, kTop + kHeight + 14, "middle", limit);
    if (counts[size] == 0) continue;
    const double bar = std::max(kHeight * real(counts[size]) / real(most), 2.0);
    svg.box(x + 1, kTop + kHeight - bar, step - 2, bar, kRamp[5],
            fmt::format("{} of up to {}", counts[size], limit));
    const bool is_peak = (size == first || counts[size] > counts[size - 1]) &&
                         (size + 1 == end || counts[size] >= counts[size + 1]);
    if (stride == 1 || is_peak) {
      svg.label(x + step / 2, kTop + kHeight - bar - 8, "middle", std::to_string(counts[size]));
    }
  }
  return svg.finish();
}

std::string draw_stragglers(const Summary& summary) {
  constexpr std::size_t kMost = 12;
  constexpr double kRow = 26;
  constexpr double kWidth = 230;
  std::vector<Rank> worst = summary.stragglers();
  worst.resize(std::min(worst.size(), kMost));

  Svg svg(500, kRow * real(worst.size()) + 4, "How long each rank kept the others waiting");
  double y = 0;
  for (const Rank rank : worst) {
    const Stragglers::Blame& blame = summary.ranks.at(rank).blame;
    const double bar = std::max(kWidth * real(blame.kept_waiting) /
                                    real(summary.ranks.at(worst.front()).blame.kept_waiting),
                                1.0);
    svg.label(68, y + kRow / 2, "end", format_ranks({rank}));
    svg.box(76, y + 3, bar, kRow - 6, kRamp[5]);
    svg.label(82 + bar, y + kRow / 2, "start",
              fmt::format("{}, last {}", format_duration(blame.kept_waiting),
                          counted(blame.times_last, "time")));
    y += kRow;
  }
  return svg.finish();
}

}  // namespace sharp::trace
