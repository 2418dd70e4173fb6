// The Trace Event format, which Perfetto and chrome://tracing open. Each rank is a process, and
// so is each aggregator.

#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "row.hpp"
#include "symbols.hpp"

namespace sharp::trace {
namespace {

enum Category : std::uint8_t {
  mpi,
  collectives,
  sends,
  receives,
  fragments,
  results,
  point_to_point,
  connections,
  memory,
  objects
};
constexpr std::array kCategoryNames{"MPI",           "collectives", "sends",          "receives",
                                    "fragments",     "results",     "point to point", "connections",
                                    "registrations", "objects"};
constexpr std::size_t kMostTracks = 1000;  // In one category.

Category category_of(const Record& record, const Origin& origin) {
  switch (record.type) {
    case SHARP_TRACE_MPI: return mpi;
    case SHARP_TRACE_JOIN:
    case SHARP_TRACE_COLLECTIVE: return collectives;
    case SHARP_TRACE_TRANSFER:
      return record.as.transfer.direction == SHARP_DIRECTION_SEND ? sends : receives;
    case SHARP_TRACE_FRAGMENT: return is_operand(record, origin) ? fragments : results;
    case SHARP_TRACE_POINT_TO_POINT: return point_to_point;
    case SHARP_TRACE_SESSION:
    case SHARP_TRACE_CONNECTION: return connections;
    case SHARP_TRACE_REGISTRATION: return memory;
    default: return objects;
  }
}

std::string quoted(const std::string& text) {
  const bool is_plain =
      std::ranges::none_of(text, [](char c) { return c == '"' || c == '\\' || c == '\n'; });
  return is_plain ? '"' + text + '"' : nlohmann::json(text).dump();
}

std::string microseconds(std::uint64_t time) {
  return fmt::format("{}.{:03}", time / 1000, time % 1000);
}

std::string title_of(const Row& row, const Record& record) {
  if (record.type == SHARP_TRACE_COLLECTIVE) return row.collective;
  if (record.type == SHARP_TRACE_MPI) return row.call;
  if (record.type == SHARP_TRACE_TRANSFER) return fmt::format("{} {}", row.lane, row.direction);
  if (record.type == SHARP_TRACE_FRAGMENT) return fmt::format("{} {}", row.type, row.direction);
  if (record.type == SHARP_TRACE_POINT_TO_POINT) {
    return fmt::format("{} {}", row.kind, row.direction);
  }
  return row.lane.empty() ? row.type : fmt::format("{} {}", row.lane, row.type);
}

// It stays below 2^53, for readers that take it as a double.
std::uint64_t arrow_id(std::uint64_t id, std::initializer_list<std::uint64_t> parts) {
  for (const std::uint64_t part : parts) {
    id = (id ^ part) * 0x9e3779b97f4a7c15;
    id ^= id >> 32;
  }
  return id >> 11;
}

// These are the same at both ends of a message.
std::uint64_t flow_id(const sharp_trace_transfer& transfer) {
  const bool is_send = transfer.direction == SHARP_DIRECTION_SEND;
  return arrow_id(transfer.group, {transfer.sequence, is_send ? transfer.rank : transfer.peer,
                                   is_send ? transfer.peer : transfer.rank,
                                   std::uint64_t{transfer.kind} << 32 | transfer.message});
}

std::uint64_t flow_id(const sharp_trace_fragment& fragment, bool is_operand) {
  return arrow_id(fragment.session, {fragment.sequence, fragment.rank, fragment.flow,
                                     fragment.number, is_operand ? 1U : 0U});
}

class Timeline {
 public:
  Timeline(const Job& job, std::ostream& out) : job_(&job), out_(&out), zero_(job.started()) {}

  void add(const Record& record, const Origin& origin) {
    const std::optional<Row> row = Row::of(record, origin, *job_);
    if (!row) return;
    const Process& process = *origin.process;
    const std::uint64_t begin = std::max(process.job_time(record.begin), zero_) - zero_;
    // An arrow needs a slice with some length.
    const std::uint64_t length = std::max<std::uint64_t>(process.time_spent_in(record), 2);
    const std::string track =
        find_track(origin, category_of(record, origin), begin, begin + length);

    std::string details = fmt::format(R"("status":"{}")", sharp_trace_status_name(record.status));
    row->for_each_detail(
        [&](std::string_view name, const auto& value) { add_detail(details, name, value); });
    if (stack_text(record) != 0) {
      const auto& stack = symbols_.resolve(origin.endpoint->text(stack_text(record)));
      add_detail(details, "stack", fmt::format("{}", fmt::join(stack.frames, "\n")));
    }
    emit(R"("ph":"X","cat":"{}","name":{},{},"ts":{},"dur":{},"args":{{{}}})", row->type,
         quoted(title_of(*row, record)), track, microseconds(begin), microseconds(length), details);

    if (record.status != SHARP_UCS_OK) return;
    const auto add_arrow = [&](std::uint8_t direction, std::uint64_t id) {
      const bool is_send = direction == SHARP_DIRECTION_SEND;
      emit(R"({},"cat":"transfer","name":"message","id":{},{},"ts":{})",
           is_send ? R"("ph":"s")" : R"("ph":"f","bp":"e")", id, track,
           microseconds(is_send ? begin : begin + length - 1));
    };
    if (record.type == SHARP_TRACE_TRANSFER) {
      add_arrow(record.as.transfer.direction, flow_id(record.as.transfer));
    } else if (record.type == SHARP_TRACE_FRAGMENT && has_both_ends(row->aggregator)) {
      add_arrow(record.as.fragment.direction,
                flow_id(record.as.fragment, is_operand(record, origin)));
    }
  }

 private:
  bool has_both_ends(const std::string& aggregator) const {
    return !job_->processes().empty() &&
           std::ranges::count(job_->aggregators(), aggregator, &Process::address) > 0;
  }

  static void add_detail(std::string& details, std::string_view name, const std::string& text) {
    if (!text.empty()) details += fmt::format(R"(,"{}":{})", name, quoted(text));
  }

  static void add_detail(std::string& details, std::string_view name,
                         std::optional<std::uint64_t> number) {
    if (number) details += fmt::format(R"(,"{}":{})", name, *number);
  }

  template <class... Args>
  void emit(fmt::format_string<Args...> fields, Args&&... args) {
    *out_ << (std::exchange(is_first_, false) ? "\n{" : ",\n{")
          << fmt::format(fields, std::forward<Args>(args)...) << '}';
  }

  // Slices on one track may not partly overlap, so each category has as many tracks as it needs.
  // IDs start at 1, and thread IDs are unique across processes, as they are in a kernel.
  std::string find_track(const Origin& origin, Category category, std::uint64_t begin,
                         std::uint64_t end) {
    const Process& process = *origin.process;
    // Aggregators come after the ranks.
    const Rank rank = process.is_aggregator
                          ? job_->size() + static_cast<Rank>(&process - job_->aggregators().data())
                          : origin.endpoint->rank;
    const auto [categories, is_new] = tracks_.try_emplace(rank);
    if (is_new) {
      const std::string who =
          process.is_aggregator ? "aggregator " + process.address : fmt::format("rank {}", rank);
      emit(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":{}}})", rank + 1,
           quoted(fmt::format("{} ({})", who, process.label())));
      emit(R"("ph":"M","name":"process_sort_index","pid":{},"args":{{"sort_index":{}}})", rank + 1,
           rank);
    }

    std::vector<Track>& tracks = categories->second[category];
    auto track =
        std::ranges::find_if(tracks, [&](const Track& each) { return each.busy_until < begin; });
    if (track == tracks.end() && tracks.size() == kMostTracks) {
      track = std::ranges::min_element(tracks, {}, &Track::busy_until);
    } else if (track == tracks.end()) {
      track = tracks.insert(track, {++last_thread_, 0});
      emit(R"("ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}})", rank + 1,
           track->thread, kCategoryNames[category]);
      emit(R"("ph":"M","name":"thread_sort_index","pid":{},"tid":{},"args":{{"sort_index":{}}})",
           rank + 1, track->thread, category * kMostTracks + tracks.size());
    }
    track->busy_until = std::max(track->busy_until, end);
    return fmt::format(R"("pid":{},"tid":{})", rank + 1, track->thread);
  }

  struct Track {
    std::uint64_t thread;
    std::uint64_t busy_until;
  };

  const Job* job_;
  std::ostream* out_;
  std::uint64_t zero_;
  bool is_first_ = true;
  std::uint64_t last_thread_ = std::uint64_t{2} * kMaxRanks;
  std::map<Rank, std::array<std::vector<Track>, kCategoryNames.size()>> tracks_;
  Symbols symbols_;
};

}  // namespace

void write_perfetto(const Job& job, std::ostream& out) {
  fmt::print(out, R"({{"displayTimeUnit":"ns","otherData":{{"notes":{}}},"traceEvents":[)",
             nlohmann::json(job.notes()).dump());
  Timeline timeline(job, out);
  const auto add = [&](const Record& record, const Origin& origin) {
    timeline.add(record, origin);
  };
  job.for_each_record(add);
  job.for_each_aggregator_record(add);
  out << "\n]}\n";
}

}  // namespace sharp::trace
