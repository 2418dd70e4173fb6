#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/non_movable.hpp"
#include "base/signals_blocked.hpp"
#include "trace/trace_file.hpp"

namespace sharp {

// A thread that writes the time in a trace file's header. A process that is blocked in MPI writes
// nothing else, so a reader could not otherwise tell it from one that is stopped, nor know how long
// it had waited when it was killed.
class Heartbeat : NonMovable {
 public:
  explicit Heartbeat(TraceFile& file) {
    const SignalsBlocked blocked;
    thread_ = std::thread([this, &file] { run(file); });
    file.note_beat();
  }

  ~Heartbeat() {
    std::unique_lock lock(mutex_);
    is_ending_ = true;
    lock.unlock();
    wake_.notify_one();
    thread_.join();
  }

 private:
  void run(TraceFile& file) {
    constexpr std::chrono::milliseconds kPeriod{SHARP_TRACE_BEAT_MS};
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, kPeriod, [&] { return is_ending_; })) file.note_beat();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace sharp
