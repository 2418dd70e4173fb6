#include "lane/lane_types.hpp"

#include <algorithm>

#include "base/immortal.hpp"
#include "lane/self/self_lane.hpp"
#include "lane/shm/shm_lane.hpp"

#if SHARP_HAVE_UCX
#include "lane/ucx/ucx_lane.hpp"
#endif
#if SHARP_HAVE_VERBS
#include "lane/verbs/find_monitor.hpp"
#include "lane/verbs/other_fabrics.hpp"
#include "lane/verbs/verbs_lane.hpp"
#endif

namespace sharp {
namespace {

static_assert(code(LaneKind::peer) == SHARP_LANE_PEER);

std::unique_ptr<Lane> open_shm(const LaneEnvironment& with) {
  return std::make_unique<shm::ShmLane>(*with.platform, shm::ShmLane::kSegmentSize, with.copying);
}

#if SHARP_HAVE_VERBS
std::unique_ptr<Lane> open_verbs(const LaneEnvironment& with) {
  verbs::check_use(with.verbs->use, "/sys/class");
  const auto find_log = [platform = with.platform] {
    return &verbs::find_monitor(*platform, "the verbs lane copies unregistered buffers");
  };
  const verbs::VerbsLane::Surroundings surroundings{with.platform,
                                                    with.tracer,
                                                    with.stable_memory,
                                                    find_log,
                                                    with.control_header(LaneKind::verbs),
                                                    verbs::find_placement(*with.platform)};
  auto lane = std::make_unique<verbs::VerbsLane>(verbs::load_verbs(), *with.verbs, surroundings);
  verbs::check_monitor(*with.verbs, *with.platform);
  return lane;
}
#else
constexpr std::nullptr_t open_verbs = nullptr;
#endif

#if SHARP_HAVE_UCX
std::unique_ptr<Lane> open_ucx(const LaneEnvironment& with) {
  return make_ucx_lane(*with.platform, with.control_header(LaneKind::ucx));
}
#else
constexpr std::nullptr_t open_ucx = nullptr;
#endif

struct LaneTable {
  std::vector<LaneType> rows{
      {"self", {}, [](const LaneEnvironment& /*with*/) { return make_self_lane(); }},
      {"shm", {.in_order = true, .keeps_connections = true}, open_shm},
      {"verbs",
       {.inter_host = true,
        .needs_progress = true,
        .pools_connections = true,
        .polls_device = true},
       open_verbs},
      {"ucx",
       {.inter_host = true, .needs_progress = true, .tagged = true, .keeps_connections = true},
       open_ucx},
      {"peer", {.inter_host = true, .needs_progress = true, .tagged = true}},
  };
};

}  // namespace

std::vector<LaneType>& lane_types() {
  return immortal<LaneTable>().rows;
}

std::optional<LaneKind> find_lane(std::string_view name) {
  const auto found = std::ranges::find(lane_types(), name, &LaneType::name);
  if (found == lane_types().end()) return std::nullopt;
  return static_cast<LaneKind>(found - lane_types().begin());
}

}  // namespace sharp
