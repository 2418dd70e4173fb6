// The engine on lanes that it has never heard of.

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/queue_lane.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kRow = QueueLane::kFirstRow;

// Six ranks on two hosts.
Cluster::Prepare listing(const char* lanes) {
  return [lanes](Rank rank, Settings& settings, FakePlatform& platform) {
    platform.variables = {{"FI_SHARP_LANES", lanes},
                          {"FI_SHARP_HOST_ID", std::to_string(rank / 3)}};
    settings = read_settings(platform);
  };
}

std::uint64_t bytes_sent_on(Cluster& cluster, const char* lane) {
  return cluster[0].engine->lanes().traffic(find_lane(lane).value(), Direction::send).bytes;
}

TEST_CASE("a lane that is added to the table carries collectives", "[engine]") {
  const QueueLane::Type<kRow> queue("queue");
  const bool is_alone = GENERATE(false, true);
  Cluster cluster(6, listing(is_alone ? "queue,peer" : "shm,queue,peer"));
  const std::vector<Group*> groups = cluster.join();
  for (const std::size_t count : {0U, 2U, 3000U, 150001U}) {
    REQUIRE(cluster.sum_is_right(groups, count));
  }
  CHECK(bytes_sent_on(cluster, "queue") > 100000);
  CHECK((bytes_sent_on(cluster, "shm") == 0) == is_alone);
  CHECK(bytes_sent_on(cluster, "peer") == 0);
}

TEST_CASE("wire-up fields that overflow the head cost one more pass", "[join]") {
  const QueueLane::Type<kRow> first("first");
  const QueueLane::Type<kRow + 1> second("second");
  const QueueLane::Type<kRow + 2> last("last");
  Cluster few(6, listing("shm,last"));
  Cluster many(6, listing("shm,last,first,second"));  // The address of `last` is in the tail.
  const std::vector<Group*> groups = many.join();
  CHECK(groups[0]->join_rounds() == few.join()[0]->join_rounds() + 3);
  CHECK(many.sum_is_right(groups, 3000));
  CHECK(bytes_sent_on(many, "last") > 0);
}

}  // namespace
}  // namespace sharp::test
