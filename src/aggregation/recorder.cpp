#include "aggregation/recorder.hpp"

#include <cstring>

#include "aggregation/fragment_record.hpp"

namespace sharp::aggregation {

Recorder::Recorder(Platform& platform, const TraceOptions& options, std::string_view address)
    : tracer_(platform, options) {
  if (!tracer_.is_on()) return;
  // Under srun or mpirun it has been given a rank, which is not one of the job's.
  tracer_.note_rank(SHARP_TRACE_NO_RANK, 0);
  const TextId text = tracer_.text(address);
  thread_ = tracer_.begin(SHARP_TRACE_AGGREGATOR, tracer_.now(),
                          [&](Record& record) { record.text = text; });
}

void Recorder::refused(const Request& request, const Error& reason) {
  if (tracer_.is_on()) begin_session(request, {}).fail(reason);
}

Span Recorder::begin_session(const Request& request, const Grant& grant) {
  const auto& name = request.host_name;
  const TextId host_name = tracer_.text({name.data(), ::strnlen(name.data(), name.size())});
  return tracer_.begin(SHARP_TRACE_SESSION, tracer_.now(), [&](Record& record) {
    record.as.session = {.group = request.group,
                         .session = grant.session,
                         .rank = request.rank,
                         .size = request.ranks,
                         .host = request.host,
                         .hosts = request.hosts,
                         .fragment_size = grant.fragment_size,
                         .window = grant.window,
                         .host_name = host_name,
                         .by_verbs = static_cast<std::uint8_t>(grant.by_verbs != 0)};
  });
}

SessionRecorder::SessionRecorder(Recorder& recorder, const Request& first, const Grant& grant)
    : recorder_(&recorder),
      group_(first.group),
      grant_(grant),
      hosts_(recorder.tracer_.is_on() ? first.hosts : 0),
      receives_(hosts_.size() * kFlows * grant.window),
      sends_(receives_.size()) {}

void SessionRecorder::admitted(const Request& request) {
  if (hosts_.empty()) return;
  hosts_[request.host] = {request.rank, recorder_->begin_session(request, grant_)};
  for (std::size_t at = request.host; at < receives_.size(); at += hosts_.size()) {
    if (receives_[at]) receives_[at]->as.fragment.rank = request.rank;
  }
}

void SessionRecorder::end(Status status, std::string_view reason) {
  if (hosts_.empty()) return;
  receives_.clear();
  sends_.clear();
  const TextId text = recorder_->tracer_.text(reason);
  for (Host& host : hosts_) {
    if (host.record) host.record->text = text;
    host.record.end(status);
  }
  hosts_.clear();
}

void SessionRecorder::begin_for_all(std::vector<Span>& records, const Frame& frame,
                                    Direction direction) {
  Tracer& tracer = recorder_->tracer_;
  const std::uint64_t time = tracer.now();
  for (Rank host = 0; host < hosts_.size(); ++host) {
    records[slot_of(frame) + host] = tracer.begin(SHARP_TRACE_FRAGMENT, time, [&](Record& record) {
      record.as.fragment = describe_fragment(group_, hosts_[host].rank, grant_, frame, direction);
      record.as.fragment.host = host;
    });
  }
}

void SessionRecorder::end_receive(Rank host, const Frame& fragment) {
  Span& record = receives_[slot_of(fragment) + host];
  if (!record) begin_for_all(receives_, fragment, Direction::receive);
  record.end(Status::ok);
}

}  // namespace sharp::aggregation
