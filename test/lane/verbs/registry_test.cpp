#include "lane/verbs/registry.hpp"

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "support/catch.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {
namespace {

using verbs::RegistrationCache;
using verbs::Role;

verbs::Lease lease_of(AddressRange range, Role role) {
  return std::make_shared<verbs::Registration>(verbs::Registration{range, role, nullptr, {}});
}

TEST_CASE("the cache's index answers as a search of all its entries would", "[registry]") {
  std::mt19937_64 random(1);
  RegistrationCache cache(SIZE_MAX / 2);
  std::vector<verbs::Lease> all;
  std::size_t hits = 0;
  for (int step = 0; step < 5000; ++step) {
    const std::uintptr_t begin = random() % 100;
    const AddressRange range{begin, begin + 1 + random() % 8};
    const Role role = random() % 2 == 0 ? Role::source : Role::target;
    const auto serves = [&](const verbs::Lease& known) {
      return known->role == role &&
             (role == Role::source ? known->range.contains(range) : known->range == range);
    };
    if (random() % 16 == 0) {
      cache.erase_overlapping(range);
      std::erase_if(all, [&](const verbs::Lease& known) { return known->range.overlaps(range); });
    } else if (const verbs::Lease found = cache.find(range, role)) {
      REQUIRE((serves(found) && std::ranges::count(all, found) == 1));
      ++hits;
    } else {
      REQUIRE(std::ranges::none_of(all, serves));
      cache.insert(all.emplace_back(lease_of(range, role)), random() % 2 == 0);
      // A source replaces those inside it.
      std::erase_if(all, [&](const verbs::Lease& known) {
        const bool is_gone = known.use_count() == 1;
        REQUIRE((!is_gone || (known->role == Role::source && range.contains(known->range))));
        return is_gone;
      });
    }
  }
  CHECK(hits > 500);
}

TEST_CASE("a full cache evicts its oldest entry, and for bytes only a watched one", "[registry]") {
  RegistrationCache cache(2);
  const auto add = [&](std::uintptr_t at, bool is_promised) {
    cache.make_room(is_promised ? 0 : 1);
    cache.insert(lease_of({at, at + 1}, Role::target), is_promised);
  };
  const auto has = [&](std::uintptr_t at) { return cache.find({at, at + 1}, Role::target); };
  add(0, true);
  for (const std::uintptr_t at : {1U, 2U, 3U}) add(at, false);
  CHECK_FALSE(has(1));
  CHECK(has(0));
  for (std::uintptr_t at = 4; at < RegistrationCache::kMaxEntries + 4 - 2; ++at) add(at, true);
  CHECK_FALSE(has(2));
  CHECK((has(3) && has(0) && has(4)));
  add(100000, true);
  CHECK_FALSE(has(5));
}

Findings findings_of(const verbs::Registry::FindLog& find_log, std::size_t cache_bytes) {
  const verbs::Rails rails;
  StableMemory stable;
  LaneCounters counters;
  FakePlatform platform;
  Tracer tracer(platform);
  Findings findings;
  verbs::Registry(rails, stable, find_log, cache_bytes, counters, tracer).describe(findings);
  REQUIRE(findings.size() == 2);
  return findings;
}

TEST_CASE("the registry names its monitor, or why it has none, and the memlock limit",
          "[registry]") {
  struct NamedLog : verbs::UnmapLog {
    Finding describe() override { return {{}, "a monitor", "a reason"}; }
  } log;
  const auto none = []() -> verbs::UnmapLog* { throw Error(Status::unsupported, "none works"); };
  const auto text = [](const Finding& f) { return f.topic + ": " + f.value + "; " + f.why; };
  CHECK(text(findings_of([&] { return &log; }, 256 * MiB)[0]) ==
        "registration cache: a monitor, up to 256 MiB; a reason");
  CHECK(text(findings_of(none, MiB)[0]) == "registration cache: off; none works");
  CHECK(text(findings_of(none, 0)[0]) == "registration cache: off; FI_SHARP_VERBS_CACHE is 0");

  rlimit saved{};
  ::getrlimit(RLIMIT_MEMLOCK, &saved);
  const rlimit low{32 * KiB, saved.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &low) == 0);
  const Finding limit = findings_of(none, MiB)[1];
  ::setrlimit(RLIMIT_MEMLOCK, &saved);
  CHECK_THAT(text(limit), contains("memlock limit: 32 KiB;") && contains("raise ulimit -l"));
}

}  // namespace
}  // namespace sharp::test
