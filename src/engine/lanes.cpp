#include "engine/lanes.hpp"

#include "engine/proto/envelope.hpp"
#include "lane/self/self_lane.hpp"
#include "lane/shm/shm_lane.hpp"

#if SHARP_HAVE_UCX
#include "lane/ucx/ucx_lane.hpp"
#endif
#if SHARP_HAVE_VERBS
#include "lane/verbs/verbs_lane.hpp"
#endif

namespace sharp {
namespace {

#if SHARP_HAVE_VERBS
std::unique_ptr<Lane> open_verbs(Platform& platform, const Settings& settings, StableMemory& stable,
                                 Tracer& tracer) {
  const auto find_log = [&platform]() -> const verbs::UnmapLog* {
    try {
      return &verbs::process_unmap_log();
    } catch (const Error& error) {
      platform.inform(fmt::format("the registration cache is off: {}", error.what()));
      return nullptr;
    }
  };
  const verbs::VerbsLane::Surroundings surroundings{&platform, &tracer, &stable, find_log,
                                                    Envelope::for_lane(LaneKind::verbs).header()};
  return std::make_unique<verbs::VerbsLane>(verbs::load_verbs(), settings.verbs, surroundings);
}
#endif

std::unique_ptr<Lane> open(LaneKind kind, Platform& platform,
                           [[maybe_unused]] const Settings& settings,
                           [[maybe_unused]] StableMemory& stable, [[maybe_unused]] Tracer& tracer) {
  if (kind == LaneKind::shm) return std::make_unique<shm::ShmLane>(platform);
#if SHARP_HAVE_VERBS
  if (kind == LaneKind::verbs) return open_verbs(platform, settings, stable, tracer);
#endif
#if SHARP_HAVE_UCX
  if (kind == LaneKind::ucx) return make_ucx_lane(platform, Envelope::for_lane(kind).header());
#endif
  throw Error(Status::unsupported, "this build does not have it");
}

}  // namespace

Lanes::Lanes(Platform& platform, const Settings& settings, StableMemory& stable, Tracer& tracer,
             std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given)
    : stable_(&stable), tracer_(&tracer) {
  install(std::move(setup));
  install(make_self_lane());
  if (given) install(std::move(given));
  why_off_.fill("FI_SHARP_LANES does not list it");

  for (const LaneKind kind : settings.lanes) {
    try {
      if (find(kind) == nullptr) install(open(kind, platform, settings, stable, tracer));
    } catch (const Error& failure) {
      why_off_[index(kind)] = failure.what();
      begin_record(kind, {}, {});
      records_[index(kind)].fail(failure);
      const std::string text = fmt::format("the {} lane is off: {}", name(kind), failure.what());
      // Most machines have no RDMA device, and need not be told so.
      failure.status() == Status::unsupported ? platform.inform(text) : platform.warn(text);
    }
  }
}

void Lanes::install(std::unique_ptr<Lane> lane) {
  begin_record(lane->kind(), lane->devices(), lane->costs());
  lanes_[index(lane->kind())] = std::move(lane);
}

void Lanes::begin_record(LaneKind kind, std::string_view devices, const TransferCosts& costs) {
  const TextId text = tracer_->text(devices);
  records_[index(kind)] =
      tracer_->begin(SHARP_TRACE_INTERFACE, tracer_->now(), [&](Record& record) {
        record.text = text;
        record.as.interface = {costs.eager_limit, costs.max_transfer, code(kind)};
      });
}

}  // namespace sharp
