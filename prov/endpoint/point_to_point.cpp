#include "prov/endpoint/point_to_point.hpp"

#include <utility>

#include "prov/objects/cntr.hpp"

namespace sharp::prov {
namespace {

// However many transfers the application has out, the collectives can still post theirs.
constexpr std::size_t kContextsForPeer = 16384;

}  // namespace

TrackedContext* PointToPoint::track(const Transfer& transfer, void* context, std::uint64_t flags) {
  TrackedContext* tracked = is_claim(flags) ? contexts_->find(context, FI_CLAIM)
                                            : contexts_->take(context, flags, kContextsForPeer);
  if (tracked == nullptr) return nullptr;
  tracked->flags = flags;
  tracked->is_receive = transfer.direction == Direction::receive;
  tracked->is_counted = is_counted(transfer) && (flags & (FI_PEEK | FI_DISCARD)) == 0;
  // A peek returns its result in the completion, so that is always reported.
  tracked->reports_success =
      side(transfer.direction).reports_success(flags) || (flags & FI_PEEK) != 0;
  return tracked;
}

void PointToPoint::posted(const Transfer& transfer, std::uint64_t flags, std::uint64_t time,
                          TrackedContext* tracked) {
  if (tracked == nullptr && is_counted(transfer)) side(transfer.direction).counter->count_success();
  if (!tracer_->is_on() || (flags & (FI_PEEK | FI_DISCARD)) != 0) return;

  const std::uint64_t peer = av_->name_of(transfer.peer);
  Span span = tracer_->begin(SHARP_TRACE_POINT_TO_POINT, time, [&](Record& record) {
    record.as.point_to_point = {
        .peer = peer,
        .fabric_address = transfer.peer,
        .remote_address = transfer.remote_address,
        .key = transfer.key,
        .bytes = transfer.bytes,
        .tier = code((flags & FI_INJECT) != 0 ? Tier::short_inline : Tier::zcopy),
        .kind = code(transfer.kind),
        .direction = code(transfer.direction),
        .unwatched = code(tracked == nullptr)};
  });
  if (tracked != nullptr) {
    tracked->record = std::move(span);
  } else {
    span.end(Status::ok);
  }
}

void PointToPoint::complete(fi_cq_tagged_entry& entry, fi_addr_t source, TrackedContext* tracked) {
  Side& bound = side_of(entry.flags, tracked);
  bool reports = true;
  if (tracked != nullptr) {
    const bool is_multiple = (tracked->flags & FI_MULTI_RECV) != 0;
    const bool is_last = !is_multiple || (entry.flags & FI_MULTI_RECV) != 0;
    const bool has_message = !is_multiple || (entry.flags & FI_RECV) != 0;
    if (tracked->is_counted && has_message) bound.counter->count_success();
    if (tracked->record) record_end(*tracked, entry, source, is_last);
    reports = tracked->reports_success || (is_multiple && is_last);
    entry.op_context = tracked->original;
    const bool awaits_claim = (tracked->flags & (FI_PEEK | FI_CLAIM)) == (FI_PEEK | FI_CLAIM);
    if (is_last && !awaits_claim) contexts_->retire(*tracked);
  }
  if (reports && bound.cq) bound.cq->write(entry, source);
}

// Each message into a multi-receive buffer ends one record, and begins the next.
void PointToPoint::record_end(TrackedContext& tracked, const fi_cq_tagged_entry& entry,
                              fi_addr_t source, bool is_last) {
  sharp_trace_point_to_point& body = tracked.record->as.point_to_point;
  const sharp_trace_point_to_point as_posted = body;
  if (tracked.is_receive) {
    body.bytes = entry.len;
    if (body.kind == SHARP_KIND_TAGGED) body.key = entry.tag;
    if (source != FI_ADDR_NOTAVAIL) {
      body.fabric_address = source;
      body.peer = av_->name_of(source);
    }
  }
  const bool only_frees_buffer = (entry.flags & (FI_MULTI_RECV | FI_RECV)) == FI_MULTI_RECV;
  tracked.record.end(only_frees_buffer ? Status::no_message : Status::ok);
  if (is_last) return;
  tracked.record = tracer_->begin(SHARP_TRACE_POINT_TO_POINT, tracer_->recent(),
                                  [&](Record& record) { record.as.point_to_point = as_posted; });
}

void PointToPoint::fail(fi_cq_err_entry& entry, std::string text, TrackedContext* tracked) {
  Side& bound = side_of(entry.flags, tracked);
  if (tracked != nullptr) {
    if (tracked->is_counted) bound.counter->count_failure();
    entry.op_context = tracked->original;
    const bool buffer_stays =
        (tracked->flags & ~entry.flags & FI_MULTI_RECV) != 0 && entry.err != FI_ECANCELED;
    if (!buffer_stays) {
      tracked->record.end(status_of_code(entry.err));
      contexts_->retire(*tracked);
    }
  }
  if (bound.cq) bound.cq->write_error(entry, std::move(text));
}

Side& PointToPoint::side_of(std::uint64_t completion_flags, const TrackedContext* tracked) {
  constexpr std::uint64_t kInbound = FI_RECV | FI_MULTI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
  const bool is_receive =
      tracked != nullptr ? tracked->is_receive : (completion_flags & kInbound) != 0;
  return is_receive ? receive_ : transmit_;
}

}  // namespace sharp::prov
