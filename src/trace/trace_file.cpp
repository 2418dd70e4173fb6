#include "trace/trace_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <utility>

#include "base/immortal.hpp"
#include "base/launcher.hpp"

namespace sharp {
namespace {

static_assert(sizeof(sharp_trace_header) == 256 && sizeof(Record) == 80);

constexpr std::size_t kBlockSize = TraceFile::kBlockRecords * sizeof(Record);
constexpr std::size_t kFirstBlocks = 8;
constexpr std::size_t kMostGrowth = 64;  // Blocks. It takes about 0.1 ms.
// Bounds the blocks that one call tries, or each new record would scan a whole file of unfinished
// ones.
constexpr std::size_t kLongestSearch = 16;

constexpr std::size_t size_with(std::size_t blocks) {
  return sizeof(sharp_trace_header) + blocks * kBlockSize;
}

void store(std::uint64_t& field, std::uint64_t value) {
  std::atomic_ref(field).store(value, std::memory_order_relaxed);
}

struct Files {
  std::mutex mutex;
  // By process, since a child inherits its parent's, and by folder.
  std::map<std::pair<pid_t, std::string>, TraceFile*> current;
  std::vector<std::unique_ptr<TraceFile>> all;
};

}  // namespace

TraceFile* TraceFile::of_process(Platform& platform, const TraceOptions& options) {
  if (options.folder.empty()) return nullptr;
  auto& files = immortal<Files>();
  const std::scoped_lock lock(files.mutex);
  const auto [entry, is_new] = files.current.try_emplace({::getpid(), options.folder});
  TraceFile*& file = entry->second;
  if (!is_new && (file == nullptr || file->is_current())) return file;

  try {
    file = nullptr;
    file = files.all.emplace_back(std::make_unique<TraceFile>(platform, options)).get();
  } catch (const Error& error) {
    platform.warn(fmt::format("FI_SHARP_TRACE: {}; this process is not traced", error.what()));
  }
  [[maybe_unused]] static const int registered = std::atexit([] {
    // No lock: the child of a fork may have inherited it held.
    for (const std::unique_ptr<TraceFile>& each : immortal<Files>().all) {
      if (std::cmp_not_equal(each->header_->pid, ::getpid())) continue;
      store(each->header_->exited, nanoseconds(std::chrono::steady_clock::now()));
    }
  });
  return file;
}

TraceFile::TraceFile(Platform& platform, const TraceOptions& options)
    : platform_(&platform),
      max_blocks_((std::max(options.size, kLeastSize) - size_with(0)) / kBlockSize),
      in_use_(max_blocks_) {
  create(options.folder);
  const std::size_t size = size_with(max_blocks_);
  int error = extend(kFirstBlocks);
  void* memory = MAP_FAILED;
  if (error == 0) {
    memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
    if (memory == MAP_FAILED) error = errno;
  }
  if (error != 0) {
    ::unlink(path_.c_str());
    throw system_error(fmt::format("cannot write {}", path_), error);
  }
  header_ = {static_cast<sharp_trace_header*>(memory), Unmap{size}};
  describe_process();
}

void TraceFile::create(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) ::chmod(folder.c_str(), S_IRWXU);
  if (error) throw system_error(fmt::format("cannot make the folder {}", folder), error.value());

  std::string host = platform_->host_name();
  std::ranges::replace(host, '/', '_');
  path_ = fmt::format("{}/{}-{}-{:08x}" SHARP_TRACE_SUFFIX, folder, host, ::getpid(),
                      static_cast<std::uint32_t>(platform_->random()));
  file_ =
      Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file_) throw system_error(fmt::format("cannot make a file in {}", folder), errno);

  // Some file systems have no locks. Readers then go by the time of the last poll.
  struct flock whole{};
  whole.l_type = F_WRLCK;
  ::fcntl(file_.get(), F_SETLK, &whole);
}

void TraceFile::describe_process() {
  sharp_trace_header& header = *header_;
  const Launch launch = find_launch(platform_->environment(""));
  header.version = SHARP_TRACE_VERSION;
  header.header_size = sizeof header;
  header.record_size = sizeof(Record);
  header.pid = static_cast<std::uint32_t>(::getpid());
  header.launcher_rank = launch.rank;
  header.launcher_size = launch.size;
  header.job = launch.job;
  header.clock = platform_->clock_identity();
  header.started = header.last_poll = nanoseconds(platform_->now());
  header.started_wall = nanoseconds(std::chrono::system_clock::now());
  platform_->host_name().copy(header.host, sizeof header.host - 1);
  std::string_view(program_invocation_short_name).copy(header.program, sizeof header.program - 1);
  header.records = blocks_ * kBlockRecords;
  std::string_view(SHARP_TRACE_MAGIC).copy(header.magic, sizeof header.magic);
}

// The user may have cleared the folder.
bool TraceFile::is_current() const {
  struct stat status{};
  return ::fstat(file_.get(), &status) == 0 && status.st_nlink > 0;
}

// Writing zeros reserves the space, so that touching the mapping cannot raise SIGBUS, and is the
// cheapest way to bring the pages in. Returns 0 or an errno value.
int TraceFile::extend(std::size_t blocks) {
  if (size_with(blocks) > resource_limit(RLIMIT_FSIZE)) return EFBIG;  // Or it would raise SIGXFSZ.
  const std::size_t from = blocks_ == 0 ? 0 : size_with(blocks_);
  const int error = platform_->write_zeros(file_.get(), from, size_with(blocks) - from);
  if (error == 0) {
    blocks_ = blocks;
  } else {
    std::ignore = ::ftruncate(file_.get(), static_cast<off_t>(from));
  }
  return error;
}

void TraceFile::grow() noexcept {
  const int error = extend(std::min(max_blocks_, blocks_ + std::min(blocks_, kMostGrowth)));
  store(header_->records, blocks_ * kBlockRecords);
  if (error == 0) return;
  max_blocks_ = blocks_;
  try {
    platform_->warn(fmt::format("FI_SHARP_TRACE: {}; it keeps the latest {} records",
                                system_error(fmt::format("cannot grow {}", path_), error).what(),
                                blocks_ * kBlockRecords));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the count of drops tells too.
  }
}

TraceFile::Block TraceFile::exchange(Block used) noexcept {
  give_back(used);
  const std::scoped_lock lock(mutex_);
  for (std::size_t tried = 0; tried < kLongestSearch; ++tried) {
    if (next_ == blocks_ && blocks_ < max_blocks_) grow();
    if (next_ == blocks_) {
      next_ = 0;
      has_gone_round_ = true;
    }
    const std::size_t index = next_++;
    if (in_use_[index]) continue;
    const Block cleared = has_gone_round_ ? clear(index) : Block{block(index), UINT64_MAX};
    if (cleared.free == 0) continue;
    in_use_[index] = true;
    return cleared;
  }
  return {};
}

void TraceFile::give_back(Block block) noexcept {
  if (block.records == nullptr) return;
  const std::scoped_lock lock(mutex_);
  in_use_[static_cast<std::size_t>(block.records - this->block(0)) / kBlockRecords] = false;
}

// Another thread may be ending a record here. Its status is the last that it writes.
TraceFile::Block TraceFile::clear(std::size_t index) {
  Block cleared{block(index), 0};
  std::uint64_t overwritten = 0;
  for (std::size_t i = 0; i < kBlockRecords; ++i) {
    Record& record = cleared.records[i];
    if (std::atomic_ref(record.status).load(std::memory_order_acquire) == SHARP_UCS_INPROGRESS) {
      continue;
    }
    overwritten += std::exchange(record.type, SHARP_TRACE_EMPTY) != SHARP_TRACE_EMPTY ? 1U : 0U;
    cleared.free |= std::uint64_t{1} << i;
  }
  count_dropped(overwritten);
  store(header_->oldest, (index + 1) % blocks_ * kBlockRecords);
  return cleared;
}

void TraceFile::count_dropped(std::uint64_t records) noexcept {
  std::atomic_ref(header_->dropped).fetch_add(records, std::memory_order_relaxed);
}

void TraceFile::note_poll(std::uint64_t time) noexcept {
  store(header_->last_poll, time);
}

void TraceFile::note_rank(std::uint32_t rank, std::uint32_t size) noexcept {
  const std::scoped_lock lock(mutex_);
  header_->launcher_rank = rank;
  header_->launcher_size = size;
}

void TraceFile::note_beat() noexcept {
  store(header_->last_beat, nanoseconds(std::chrono::steady_clock::now()));
}

}  // namespace sharp
