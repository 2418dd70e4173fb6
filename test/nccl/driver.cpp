#include "driver.hpp"

#include <dlfcn.h>
#include <regex.h>
#include <sys/mman.h>

#include <cstdarg>
#include <future>
#include <mutex>
#include <thread>

#include "support/deadline.hpp"

namespace sharp::test {
namespace {

struct Log {
  std::mutex mutex;
  std::string warning;
  std::string all;
};

Log& plugin_log() {
  static Log log;
  return log;
}

void write_log(nccl::LogLevel level, unsigned long /*subsystems*/, const char* /*file*/,
               int /*line*/, const char* format, ...) {
  std::array<char, 2048> text{};
  va_list arguments;
  va_start(arguments, format);
  static_cast<void>(std::vsnprintf(text.data(), text.size(), format, arguments));
  va_end(arguments);
  const std::scoped_lock lock(plugin_log().mutex);
  if (level == nccl::LogLevel::warn) plugin_log().warning = text.data();
  plugin_log().all.append(text.data()).append("\n");
}

template <class Table>
const Table& find_table(const Plugin& plugin, const std::string& name) {
  void* table = plugin.library != nullptr ? ::dlsym(plugin.library, name.c_str()) : nullptr;
  expect(table != nullptr, name);
  return *static_cast<const Table*>(table);
}

template <int Version>
std::vector<std::string> list_devices(const auto& table) {
  int count = 0;
  ok(table.devices(&count));
  expect(std::string(table.name) == "sharp" && count > 0, "NCCL would pass the plugin over");
  std::vector<std::string> names;
  nccl::Properties<Version> device;
  for (int index = 0; index < count; ++index) {
    ok(table.get_properties(index, &device));
    expect(device.pointer_kinds == nccl::kHostPointer && device.megabits > 0 &&
               device.max_grouped_receives == 1 && device.max_connections > 0,
           "NCCL could not use the device");
    if constexpr (Version >= 9) {
      expect(device.max_message > 0 && device.max_collective > 0, "NCCL would refuse the limits");
    }
    names.emplace_back(device.name);
  }
  expect(table.get_properties(count, &device) == Result::invalid_argument,
         "it has a device that it does not count");
  return names;
}

template <int Version>
std::vector<nccl::Piece<Version>> pieces_in(const WindowCall& call) {
  std::vector<nccl::Piece<Version>> pieces;
  for (const auto piece : call.pieces) {
    pieces.push_back({nullptr, piece.data(), static_cast<std::uint32_t>(piece.size())});
  }
  return pieces;
}

template <int Version>
void adapt_net(const nccl::Net<Version>& net, void* context, Plugin& plugin) {
  plugin.net = {.accept = net.accept,
                .register_memory = net.register_memory,
                .deregister_memory = net.deregister_memory,
                .flush = net.flush,
                .test = net.test,
                .close_sender = net.close_sender,
                .close_receiver = net.close_receiver,
                .close_listener = net.close_listener};
  plugin.connect = [=, &net](NcclHandle& handle, void** sender) {
    void* offload = nullptr;
    if constexpr (Version >= 11) return net.connect(context, 0, handle.data(), sender, &offload);
    if constexpr (Version == 10) return net.connect(0, nullptr, handle.data(), sender, &offload);
    if constexpr (Version < 10) return net.connect(0, handle.data(), sender, &offload);
  };
  plugin.send = [&](void* sender, std::span<std::byte> data, void** request) {
    const auto size = static_cast<nccl::Size<Version>>(data.size());
    if constexpr (Version >= 10) {
      return net.send(sender, data.data(), size, 3, plugin.region, {}, request);
    } else {
      return net.send(sender, data.data(), size, 3, plugin.region, request);
    }
  };
  plugin.receive = [&](void* receiver, std::span<std::byte> buffer, void** request) {
    auto size = static_cast<nccl::Size<Version>>(buffer.size());
    void* data = buffer.data();
    int tag = 3;
    if constexpr (Version >= 10) {
      return net.receive(receiver, 1, &data, &size, &tag, &plugin.region, nullptr, request);
    } else {
      return net.receive(receiver, 1, &data, &size, &tag, &plugin.region, request);
    }
  };
}

template <int Version>
void adapt_collnet(const nccl::CollNet<Version>& collnet, Plugin& plugin) {
  plugin.collnet = {.connect = collnet.connect,
                    .can_reduce = collnet.can_reduce,
                    .register_memory = collnet.register_memory,
                    .deregister_memory = collnet.deregister_memory,
                    .flush = collnet.flush,
                    .test = collnet.test,
                    .close_group = collnet.close_group,
                    .close_listener = collnet.close_listener};
  plugin.allreduce = [&](void* group, void* input, void* output, std::size_t count,
                         nccl::DataType type, nccl::ReduceOp op, void** request) {
    return collnet.allreduce(group, input, output, static_cast<nccl::Size<Version>>(count), type,
                             op, plugin.region, plugin.region, request);
  };
  plugin.allgather = [&collnet](void* group, const WindowCall& call, void** request) {
    auto pieces = pieces_in<Version>(call);
    return collnet.allgather(group, call.own, static_cast<int>(pieces.size()), pieces.data(),
                             call.section_size, call.offset, call.size, nullptr, request);
  };
  plugin.reduce_scatter = [&collnet](void* group, const WindowCall& call, nccl::DataType type,
                                     nccl::ReduceOp op, void** request) {
    auto pieces = pieces_in<Version>(call);
    return collnet.reduce_scatter(group, static_cast<int>(pieces.size()), pieces.data(), call.own,
                                  call.section_size, call.offset, call.size, type, op, nullptr,
                                  request);
  };
}

template <int Version>
void load(Plugin& plugin) {
  const std::string suffix = "Plugin_v" + std::to_string(Version);
  const auto& net = find_table<nccl::Net<Version>>(plugin, "ncclNet" + suffix);
  const auto& collnet = find_table<nccl::CollNet<Version>>(plugin, "ncclCollNet" + suffix);
  void* context = nullptr;
  void* collnet_context = nullptr;
  if constexpr (Version >= 11) {
    const Result started = net.init(&context, 1, nullptr, write_log, nullptr);
    if (Version == 11 && started != Result::success) ok(net.finalize(context));  // As 2.28 does.
    ok(started);
    ok(collnet.init(&collnet_context, 1, write_log));
    ok(net.set_attributes(context, nullptr));
    plugin.finalize = [=, &net, &collnet] {
      ok(net.finalize(context));
      ok(collnet.finalize(collnet_context));
    };
  } else {
    if constexpr (Version == 10) ok(net.init(write_log, nullptr));
    if constexpr (Version < 10) ok(net.init(write_log));
    ok(collnet.init(write_log));
  }
  plugin.devices = list_devices<Version>(net);
  expect(list_devices<Version>(collnet) == plugin.devices, "NCCL needs both to list the same");

  const auto adapt_listen = [](nccl::Listen<Version> listen, [[maybe_unused]] void* of) {
    return [=](int device, NcclHandle& handle, void** listener) {
      if constexpr (Version >= 11) return listen(of, device, handle.data(), listener);
      if constexpr (Version < 11) return listen(device, handle.data(), listener);
    };
  };
  plugin.listen = adapt_listen(net.listen, context);
  plugin.listen_for_group = adapt_listen(collnet.listen, collnet_context);
  adapt_net(net, context, plugin);
  adapt_collnet(collnet, plugin);
}

int finish(decltype(nccl::Net<12>::test) test, void* request) {
  int done = 0;
  int size = -1;
  const auto poll = [&] {
    ok(test(request, &done, &size));
    std::this_thread::yield();
  };
  poll_until(poll, [&] { return done != 0; });
  return size;
}

}  // namespace

std::string last_warning() {
  const std::scoped_lock lock(plugin_log().mutex);
  return plugin_log().warning;
}

std::string whole_log() {
  const std::scoped_lock lock(plugin_log().mutex);
  return plugin_log().all;
}

void expect_failure(const std::function<void()>& body, const std::string& pattern) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    regex_t compiled;
    expect(::regcomp(&compiled, pattern.c_str(), REG_NOSUB) == 0, pattern);
    const bool matches = ::regexec(&compiled, error.what(), 0, nullptr, 0) == 0;
    ::regfree(&compiled);
    return expect(matches, "wanted /" + pattern + "/, got: " + error.what());
  }
  expect(false, "it did not fail with /" + pattern + "/");
}

void set_variable(const std::string& name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  value.empty() ? ::unsetenv(name.c_str()) : ::setenv(name.c_str(), value.c_str(), 1);
}

void ok(Result result) {
  if (result != Result::success) throw std::runtime_error(last_warning());
}

Plugin::Plugin(int version) : library(::dlopen(SHARP_NCCL_PLUGIN, RTLD_NOW | RTLD_LOCAL)) {
  constexpr std::array kLoaders{load<8>, load<9>, load<10>, load<11>, load<12>};
  kLoaders.at(static_cast<std::size_t>(version - 8))(*this);
}

int Plugin::finish_transfer(void* request) const {
  return finish(net.test, request);
}

int Plugin::finish_collective(void* request) const {
  return finish(collnet.test, request);
}

NcclJob::NcclJob(std::size_t size)
    : size_(size),
      board_(static_cast<Board*>(::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  expect(board_ != MAP_FAILED, "mmap failed");
}

NcclJob::~NcclJob() {
  ::munmap(board_, sizeof(Board));
}

bool NcclJob::run(const std::function<void(std::size_t rank)>& body) {
  std::vector<Child> ranks;
  for (std::size_t rank = 0; rank < size_; ++rank) {
    ranks.emplace_back([&] {
      set_variable("FI_SHARP_TRACE", traces());
      set_variable("PMI_RANK", std::to_string(rank));
      set_variable("PMI_SIZE", std::to_string(size_));
      set_variable("FI_SHARP_HOST_ID", std::to_string(rank));  // As CollNet's ranks are.
      try {
        body(rank);
      } catch (...) {
        board_->has_failed = true;
        throw;
      }
    });
  }
  return std::ranges::all_of(ranks, &Child::succeeds);
}

void NcclJob::barrier() {
  const std::size_t goal = (board_->arrivals++ / size_ + 1) * size_;
  const auto wait = [&] {
    expect(!board_->has_failed, "another rank has failed");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  };
  poll_until(wait, [&] { return board_->arrivals >= goal; });
}

std::vector<NcclHandle> NcclJob::exchange(std::size_t rank, const NcclHandle& own) {
  board_->handles.at(rank) = own;
  barrier();
  const auto all = std::span(board_->handles).first(size_);
  std::vector<NcclHandle> handles(all.begin(), all.end());
  barrier();
  return handles;
}

void on_another_thread(const std::function<void()>& body) {
  std::async(std::launch::async, body).get();
}

}  // namespace sharp::test
