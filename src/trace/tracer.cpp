#include "trace/tracer.hpp"

#include <algorithm>
#include <new>

#include "trace/heartbeat.hpp"
#include "trace/stack.hpp"

namespace sharp {
namespace {

static_assert(static_cast<int>(Status::canceled) == SHARP_UCS_ERR_CANCELED &&
              static_cast<int>(Status::mismatch) == SHARP_UCS_ERR_REJECTED);

// Texts are never overwritten, so a program with ever new stacks or errors must not fill the file.
constexpr std::size_t kMaxTextRecords = 32768;
constexpr std::size_t kLongestText = 4096;

std::uint32_t next_number() {
  static std::atomic<std::uint32_t> last = 0;
  return ++last;
}

}  // namespace

[[gnu::noinline]] void Span::finish(Status status) noexcept {
  tracer_->end(*std::exchange(record_, nullptr), status, tracer_->now());
}

void Span::end_at_last_reading() noexcept {
  tracer_->end(*std::exchange(record_, nullptr), Status::ok, tracer_->clock_.latest());
}

[[gnu::noinline]] void Span::abandon() noexcept {
  const std::uint8_t type = record_->type;
  const bool is_work = type == SHARP_TRACE_JOIN || type == SHARP_TRACE_COLLECTIVE ||
                       type == SHARP_TRACE_TRANSFER || type == SHARP_TRACE_POINT_TO_POINT ||
                       type == SHARP_TRACE_FRAGMENT;
  finish(is_work ? Status::canceled : Status::ok);
}

void Span::fail(const Error& failure) noexcept {
  if (record_ == nullptr) return;
  try {
    if (tracer_->is_on()) record_->text = tracer_->text(failure.what());
  } catch (const std::bad_alloc&) {
    record_->text = 0;
  }
  finish(failure.status());
}

Tracer::Tracer(Platform& platform, TraceFile* file, bool stacks)
    : on_(file != nullptr),
      stacks_(stacks),
      number_(next_number()),
      file_(file),
      clock_(platform) {}

Tracer::~Tracer() {
  text_records_.clear();
  if (file_ != nullptr) file_->give_back(block_);
}

void Tracer::subscribe(sharp_trace_callback callback, void* context) {
  subscribers_.emplace_back(callback, context);
  on_ = true;
}

bool Tracer::unsubscribe(sharp_trace_callback callback, void* context) {
  const auto found = std::ranges::find(subscribers_, std::pair(callback, context));
  if (found == subscribers_.end()) return false;
  subscribers_.erase(found);
  on_ = file_ != nullptr || !subscribers_.empty();
  return true;
}

[[gnu::noinline]] Record& Tracer::take_slowly() {
  if (file_ != nullptr) {
    block_ = file_->exchange(block_);
    if (block_.free != 0) return take();
    file_->count_dropped(1);
  }
  return unfiled_.take();
}

void Tracer::end(Record& record, Status status, std::uint64_t time) noexcept {
  record.end = time;
  if (!subscribers_.empty()) {
    Record ended = record;  // Once the status is in the file, another thread may overwrite it.
    ended.status = static_cast<std::int8_t>(status);
    announce(ended);
  }
  std::atomic_ref(record.status).store(static_cast<std::int8_t>(status), std::memory_order_release);
  if (file_ == nullptr || !file_->holds(&record)) unfiled_.give_back(record);
}

[[gnu::noinline]] void Tracer::announce(const Record& record) const noexcept {
  if (record.type == SHARP_TRACE_TEXT) return;
  const char* words = record.text != 0 ? texts_[record.text - 1].c_str() : "";
  for (const auto& [callback, context] : subscribers_) callback(&record, words, context);
}

TextId Tracer::text(std::string_view text) {
  text = text.substr(0, kLongestText);
  if (const auto known = text_numbers_.find(text); known != text_numbers_.end()) {
    return known->second;
  }
  if (text.empty() || text_records_.size() >= kMaxTextRecords) return 0;

  const std::string& kept = texts_.emplace_back(text);
  const auto number = static_cast<TextId>(texts_.size());
  text_numbers_.emplace(kept, number);
  for (std::size_t at = 0; at < text.size(); at += sizeof(sharp_trace_text::part)) {
    text_records_.push_back(begin(SHARP_TRACE_TEXT, now(), [&](Record& record) {
      record.text = number;
      record.as.text.offset = static_cast<std::uint16_t>(at);
      record.as.text.length = static_cast<std::uint16_t>(text.size());
      text.copy(record.as.text.part, sizeof record.as.text.part, at);
    }));
  }
  return number;
}

[[gnu::noinline]] TextId Tracer::find_label(const char* text) {
  const auto known = labels_.find(text);
  return known != labels_.end() ? known->second : labels_[text] = this->text(text);
}

[[gnu::noinline]] TextId Tracer::find_stack() {
  const Stack stack;
  const std::uint64_t digest = stack.digest();
  if (const auto known = stack_texts_.find(digest); known != stack_texts_.end()) {
    return known->second;
  }
  if (!has_room_for_details()) return 0;
  return stack_texts_[digest] = text(stack.describe());
}

// Stacks and lists of peers may take half of the room. The rest is for the texts that matter more.
bool Tracer::has_room_for_details() const {
  return text_records_.size() < kMaxTextRecords / 2;
}

// A list that was cut short would name the wrong ranks.
TextId Tracer::list_of_ranks(std::string_view list) {
  const bool can_keep =
      list.size() <= kLongestText && (has_room_for_details() || text_numbers_.contains(list));
  return can_keep ? text(list) : 0;
}

bool Tracer::trace_mpi() {
  if (file_ != nullptr && !heartbeat_) heartbeat_ = std::make_unique<Heartbeat>(*file_);
  return file_ != nullptr;
}

Record& Tracer::begin_mpi(const char* name, std::string_view peers, const sharp_trace_mpi& call) {
  const TextId title = label(name);
  const TextId list = peers.empty() ? 0 : list_of_ranks(peers);
  const TextId stack = caller();
  Span span = begin(SHARP_TRACE_MPI, now(), [&](Record& record) {
    record.text = title;
    record.as.mpi = call;
    record.as.mpi.peers = list;
    record.as.mpi.stack = stack;
    if (list == 0 && !peers.empty()) record.as.mpi.flags |= SHARP_MPI_UNKNOWN_PEERS;
  });
  lapse();
  return *span.release();
}

}  // namespace sharp
