// The cost model against the simulator, whose time is virtual and so has no noise.

#include "sim/survey.hpp"
#include "support/catch.hpp"

namespace sharp::sim {
namespace {

TEST_CASE("the model chooses an algorithm that is nearly the fastest", "[huge]") {
  const Rank ranks = GENERATE(16U, 64U);
  Survey survey(ranks, 8);
  for (const Collective collective : std::span(kAllCollectives).subspan(1)) {
    const Sections sections = sections_of(collective, ranks, true);
    for (const std::size_t bytes : Survey::kSizes) {
      if (bytes * std::max(sections.input, sections.output) > MiB) break;
      const Survey::Figures chosen = survey.run(bytes, collective);
      const Survey::Figures best = survey.run_fastest(bytes, collective);
      CAPTURE(ranks, name(collective), bytes, chosen.algorithm, best.algorithm);
      CHECK(chosen.microseconds <= 1.5 * best.microseconds);
    }
  }
}

}  // namespace
}  // namespace sharp::sim
