#include "tuning.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>

#include "base/collective.hpp"
#include "base/non_movable.hpp"
#include "contender.hpp"

namespace sharp::bench {
namespace {

// A smaller gain is as likely to be noise.
constexpr double kLeastGain = 1.1;
constexpr std::chrono::duration<double> kTuningBatch = std::chrono::milliseconds(2);
constexpr std::size_t kLargestBuffer = std::size_t{256} << 20;

// sharp reads its settings when a domain opens.
void force(const std::string& rules) {
  ::setenv("FI_SHARP_ALGO", rules.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

class Tuner : NonMovable {
 public:
  // The first contender follows the model. The nth after it has each collective's nth algorithm.
  Tuner(const Options& options, Rendezvous& rendezvous)
      : options_(&options), rendezvous_(&rendezvous) {
    rendezvous.while_waiting([this] {
      for (const Contender& contender : contenders_) contender.make_progress();
    });
    std::vector<std::string> rules;
    do {
      force(fmt::format("{}", fmt::join(rules, ",")));
      Contender& added = contenders_.emplace_back("sharp", options, rendezvous);
      rules.clear();
      for (std::size_t which = 0; which < kFabricCollectives; ++which) {
        const char* name =
            added.nth_algorithm(static_cast<fi_collective_op>(which), contenders_.size() - 1);
        if (name != nullptr) {
          rules.push_back(fmt::format("{}:{}", kCollectiveNames[which], name));
        }
      }
    } while (!rules.empty());
  }
  ~Tuner() { rendezvous_->while_waiting(); }

  // Empty if the model's choice stands.
  std::string find_better(fi_collective_op collective, std::size_t bytes) {
    tools::Exercise exercise = options_->make_exercise(collective, bytes / sizeof(std::uint32_t));
    const std::string chosen = contenders_.front().algorithm(collective, bytes);
    std::vector<std::string> names;
    while (const char* name = contenders_.front().nth_algorithm(collective, names.size())) {
      names.emplace_back(name);
    }
    const auto usual = static_cast<std::size_t>(std::ranges::find(names, chosen) - names.begin());
    // FI_SHARP_REPRODUCIBLE has chosen, or the call takes aggregators, which a rule would prevent.
    if (usual == names.size()) return {};

    time_batch(contenders_[1 + usual], exercise, 2);
    const double each = time_batch(contenders_[1 + usual], exercise, 2);
    const std::size_t calls =
        options_->iterations > 0
            ? options_->iterations
            : static_cast<std::size_t>(std::clamp(kTuningBatch.count() / each, 2.0, 1e4));
    std::vector<std::vector<double>> gains(names.size());
    for (std::size_t batch = 0; batch < options_->batches; ++batch) {
      std::vector<double> times(names.size());
      for (std::size_t i = 0; i < names.size(); ++i) {
        times[i] = time_batch(contenders_[1 + i], exercise, calls);
      }
      for (std::size_t i = 0; i < names.size(); ++i) gains[i].push_back(times[usual] / times[i]);
    }

    // The lower quartile of the gains is compared, so an algorithm must win nearly every batch.
    for (std::vector<double>& own : gains) std::ranges::sort(own);
    const auto sure_gain = [](const std::vector<double>& own) { return own[own.size() / 4]; };
    const auto best = std::ranges::max_element(gains, {}, sure_gain);
    const std::string& fastest = names[static_cast<std::size_t>(best - gains.begin())];
    if (options_->rank == 0 && !options_->json) {
      fmt::print("# {:<15}{:>10}  {:<18}{:<18}{:.2f}\n", kCollectiveNames[collective], bytes,
                 chosen, fastest, sure_gain(*best));
    }
    return sure_gain(*best) >= kLeastGain ? fastest : "";
  }

 private:
  // Seconds a call on the slowest rank.
  double time_batch(Contender& contender, tools::Exercise& exercise, std::size_t calls) {
    exercise.fill(++rounds_);
    contender.exercise(exercise);
    // In place, each call overwrites the input of the next, so only the first has a known result.
    if (options_->in_place) exercise.require_right_result();
    contender.barrier();
    const Clock::time_point start = Clock::now();
    for (std::size_t call = 0; call < calls; ++call) contender.exercise(exercise);
    const std::chrono::duration<double> time = Clock::now() - start;
    if (!options_->in_place) exercise.require_right_result();
    return rendezvous_->max(time.count() / static_cast<double>(calls));
  }

  const Options* options_;
  Rendezvous* rendezvous_;
  std::deque<Contender> contenders_;
  std::uint32_t rounds_ = 0;
};

// Each size stands for those up to halfway to the next, on a logarithmic scale.
std::size_t upper_end(std::span<const std::size_t> sizes, std::size_t index) {
  if (index + 1 == sizes.size()) return SIZE_MAX;
  return static_cast<std::size_t>(
      std::sqrt(static_cast<double>(sizes[index]) * static_cast<double>(sizes[index + 1])));
}

void tune_collective(Tuner& tuner, fi_collective_op collective, std::span<const std::size_t> sizes,
                     std::vector<std::string>& rules) {
  std::string algorithm;  // These three are of the latest rule.
  std::size_t min = 0;
  std::size_t max = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::string better = tuner.find_better(collective, sizes[i]);
    if (better.empty()) continue;
    const std::size_t start = i == 0 ? 0 : upper_end(sizes, i - 1) + 1;
    if (better != algorithm || max + 1 != start) {
      rules.emplace_back();
      algorithm = better;
      min = start;
    }
    max = upper_end(sizes, i);
    rules.back() = fmt::format("{}:{}-{}:{}", kCollectiveNames[collective], min,
                               max == SIZE_MAX ? "" : std::to_string(max), algorithm);
  }
}

}  // namespace

std::string tune(const Options& options, Rendezvous& rendezvous) {
  Tuner tuner(options, rendezvous);
  if (options.rank == 0 && !options.json) {
    fmt::print("# {:<15}{:>10}  {:<18}{:<18}{}\n", "Collective", "Size", "Model", "Fastest",
               "Gain");
  }
  std::vector<std::string> rules;
  for (std::size_t which = 0; which < kFabricCollectives; ++which) {
    const auto collective = static_cast<fi_collective_op>(which);
    std::vector<std::size_t> sizes =
        collective == FI_BARRIER ? std::vector<std::size_t>{0} : options.sizes;
    std::ranges::sort(sizes);
    std::erase_if(sizes, [&](std::size_t size) {
      return options.sections(collective) > 1 && size > kLargestBuffer / options.ranks;
    });
    tune_collective(tuner, collective, sizes, rules);
  }
  return fmt::format("{}", fmt::join(rules, ","));
}

}  // namespace sharp::bench
