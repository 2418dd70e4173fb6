#include "lane/lanes.hpp"

#include "lane/shared_memory.hpp"

namespace sharp {

Lanes::Lanes(const LaneEnvironment& environment, std::span<const LaneKind> wanted,
             std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given)
    : stable_(environment.stable_memory), tracer_(environment.tracer) {
  install(std::move(setup));
  install(lane_types()[index(LaneKind::self)].open(environment));
  if (given) install(std::move(given));
  why_off_.fill("FI_SHARP_LANES does not list it");

  Platform& platform = *environment.platform;
  for (const LaneKind kind : wanted) {
    if (find(kind) != nullptr) continue;
    try {
      const auto open = lane_types()[index(kind)].open;
      if (open == nullptr) throw Error(Status::unsupported, "this build does not have it");
      install(open(environment));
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

bool Lanes::has_single_copy() const {
  return std::ranges::any_of(lanes_, [](const std::unique_ptr<Lane>& lane) {
    return lane && lane->shared_memory() != nullptr && lane->shared_memory()->has_single_copy();
  });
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
