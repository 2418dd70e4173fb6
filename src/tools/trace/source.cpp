#include "source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "base/descriptor.hpp"
#include "format.hpp"

namespace sharp::trace {
namespace {

constexpr std::uint32_t kLargestPart = 4096;  // Of a header or a record.
constexpr std::uint64_t kLatestTime = std::uint64_t{1} << 62;
constexpr std::uint64_t kLongestRun = std::uint64_t{1} << 56;  // Two years.
constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 48;

class File {
 public:
  // Not blocking, in case it is a pipe.
  explicit File(const std::filesystem::path& path)
      : fd_(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (!fd_) throw std::system_error(errno, std::generic_category(), "it cannot be opened");
  }

  std::uint64_t size() const {
    struct stat status{};
    if (::fstat(fd_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
      throw std::runtime_error("it is not a plain file");
    }
    return static_cast<std::uint64_t>(status.st_size);
  }

  // Returns the bytes read, which are fewer at the end of the file.
  std::size_t read(void* to, std::size_t size, std::uint64_t offset) const {
    const ssize_t count = ::pread(fd_.get(), to, size, static_cast<off_t>(offset));
    if (count < 0) throw std::system_error(errno, std::generic_category(), "it cannot be read");
    return static_cast<std::size_t>(count);
  }

  bool is_locked() const {
    struct flock lock{};
    lock.l_type = F_RDLCK;
    return ::fcntl(fd_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

 private:
  Descriptor fd_;
};

void check(const sharp_trace_header& header, std::size_t bytes_read) {
  if (bytes_read == 0) throw std::runtime_error("it is empty");
  if (std::memcmp(header.magic, SHARP_TRACE_MAGIC, std::min(bytes_read, sizeof header.magic)) !=
      0) {
    throw std::runtime_error("it is not a trace, or its header is corrupt");
  }
  if (header.version > SHARP_TRACE_VERSION) {
    throw std::runtime_error(
        fmt::format("its format is version {}, and this sharp-trace reads up to version {}; use a "
                    "newer sharp-trace",
                    header.version, SHARP_TRACE_VERSION));
  }
  if (bytes_read < sizeof header) throw std::runtime_error("it is truncated within its header");
  if (header.version == 0 || header.header_size < sizeof header ||
      header.header_size > kLargestPart || header.record_size < sizeof(Record) ||
      header.record_size > kLargestPart || header.started >= kLatestTime ||
      header.started_wall >= kLatestTime) {
    throw std::runtime_error("its header is corrupt");
  }
}

bool is_member(std::uint32_t rank, std::uint32_t size) {
  return rank < size && size <= kMaxRanks;
}

}  // namespace

Source::Source(std::filesystem::path path) : path_(std::move(path)) {
  refresh();
}

void Source::refresh() {
  const File file(path_);
  is_locked_ = file.is_locked();
  static_cast<void>(file.size());  // Refuses a pipe or a device before anything is read.
  sharp_trace_header header{};
  check(header, file.read(&header, sizeof header, 0));
  header_ = header;
  // The size is read after the header, since a writer extends the file before it updates the
  // header.
  const std::uint64_t size = std::max<std::uint64_t>(file.size(), header_.header_size);
  length_ = (size - header_.header_size) / header_.record_size;

  if (header_.oldest >= length_) header_.oldest = 0;
  if (!is_member(header_.launcher_rank, header_.launcher_size)) {
    header_.launcher_rank = SHARP_TRACE_NO_RANK;
    header_.launcher_size = 0;
  }
  for (std::uint64_t* time : {&header_.last_poll, &header_.exited, &header_.last_beat}) {
    if (!is_plausible(*time)) *time = 0;
  }
}

std::string Source::name() const {
  return one_line(path_.filename().string());
}

bool Source::read(std::uint64_t& position, std::size_t most, std::vector<Record>& records,
                  Skipped& skipped) const {
  if (position >= length_) return false;
  const std::uint64_t first = (header_.oldest + position) % length_;
  const std::size_t wanted = std::min({most, length_ - position, length_ - first});
  position += wanted;

  const std::size_t stride = header_.record_size;
  records.resize((wanted * stride + sizeof(Record) - 1) / sizeof(Record));
  auto* bytes = reinterpret_cast<std::byte*>(records.data());
  const std::size_t count =
      File(path_).read(bytes, wanted * stride, header_.header_size + first * stride) / stride;

  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Record& record = records[kept];
    if (i * stride != kept * sizeof record) {
      std::memmove(&record, bytes + i * stride, sizeof record);
    }
    if (record.type == SHARP_TRACE_EMPTY) continue;
    if (!is_sound(record)) {
      ++skipped.corrupt;
    } else if (record.type > SHARP_TRACE_FRAGMENT) {
      ++skipped.unknown;
    } else {
      ++kept;
    }
  }
  records.resize(kept);
  return true;
}

// A time may be up to a second before the file's start, since the writer's fast clock only
// approximates the one that dated the file.
bool Source::is_plausible(std::uint64_t time) const {
  return time != 0 && time + 1'000'000'000 - header_.started < kLongestRun;
}

bool Source::is_sound(const Record& record) const {
  if (record.endpoint == 0 || record.status > SHARP_UCS_INPROGRESS || !is_plausible(record.begin) ||
      (!is_open(record) && !is_plausible(record.end))) {
    return false;
  }
  const auto& body = record.as;
  switch (record.type) {
    case SHARP_TRACE_TEXT: return body.text.offset <= body.text.length;
    case SHARP_TRACE_JOIN:
    case SHARP_TRACE_GROUP: return is_member(body.group.rank, body.group.size);
    case SHARP_TRACE_CLOCK:
      return static_cast<std::uint64_t>(body.clock.least_delay) + kLatestTime / 2 < kLatestTime;
    case SHARP_TRACE_COLLECTIVE:
      return is_member(body.collective.rank, body.collective.size) &&
             body.collective.bytes < kMostBytes && body.collective.sequence < kLatestTime;
    case SHARP_TRACE_TRANSFER:
      return body.transfer.rank < kMaxRanks && body.transfer.peer < kMaxRanks &&
             body.transfer.direction <= SHARP_DIRECTION_RECEIVE;
    case SHARP_TRACE_POINT_TO_POINT:
      return body.point_to_point.bytes < kMostBytes &&
             body.point_to_point.direction <= SHARP_DIRECTION_RECEIVE;
    case SHARP_TRACE_MPI: return body.mpi.bytes < kMostBytes;
    case SHARP_TRACE_SESSION:
      // A request may have been refused for these very numbers.
      return record.status < 0 || (is_member(body.session.rank, body.session.size) &&
                                   is_member(body.session.host, body.session.hosts));
    case SHARP_TRACE_FRAGMENT: return body.fragment.direction <= SHARP_DIRECTION_RECEIVE;
    default: return true;
  }
}

}  // namespace sharp::trace
