#include "client/api/worker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <thread>

#include "client/api/sharp_client.h"

namespace sharp::client {

using namespace std::chrono_literals;

constexpr Clock::duration kShortestPause = 50us;
constexpr Clock::duration kLongestPause = 1ms;

Worker::Worker(const EntryPreference& preference)
    : client_({.preference = preference,
               .caps = FI_COLLECTIVE,
               .threading = FI_THREAD_SAFE,
               .progress = FI_PROGRESS_AUTO,
               .wait = FI_WAIT_YIELD,
               .is_guest = true}),
      ops_(client_.extension()) {
  if (ops_ == nullptr || ops_->size < sizeof *ops_) {
    throw std::runtime_error("the provider that libfabric has found is of an older release");
  }
}

void Worker::interrupt() {
  const std::scoped_lock lock(mutex_);
  is_interrupted_ = true;
  wake_waiters();
}

Worker::Id Worker::join(std::span<const Name> names, const std::size_t* job_ranks,
                        std::size_t job_size, Seconds timeout) {
  const auto pause = [&] {
    if (is_interrupted_) throw Error(FI_ECANCELED, "the join was interrupted");
    std::this_thread::sleep_for(kShortestPause);
  };
  std::optional<Group> group = client_.join(names, timeout, pause);
  if (!group) {
    throw Error(FI_ETIMEDOUT, fmt::format("the ranks did not reach each other in {:g} s: {}",
                                          timeout.count(), client_.describe_unreached(names)));
  }
  check(ops_->number_members(client_.ep.get(), group->address(), job_ranks, job_size),
        "cannot number the members");
  const auto rank = static_cast<std::size_t>(std::ranges::find(names, name()) - names.begin());
  const std::scoped_lock lock(mutex_);
  return add_group({*client_.ep, std::move(group->handle), rank, names.size()});
}

Worker::Id Worker::make_subgroup(Id parent, std::span<const std::size_t> ranks, std::uint64_t key) {
  const std::scoped_lock lock(mutex_);
  return add_group(find_group(parent).make_subgroup(ranks, key));
}

bool Worker::is_on_one_host(Id group) {
  const std::scoped_lock lock(mutex_);
  sharp_choice choice{};
  check(ops_->choice(client_.ep.get(), find_group(group).address(), FI_BARRIER, 0, &choice),
        "cannot find the group's lanes");
  return std::string_view(choice.remote_lane) == "shm";
}

void Worker::leave(Id group) {
  const std::scoped_lock lock(mutex_);
  fail_unmatched([&](const UnmatchedReceive& receive) { return receive.group == group; },
                 FI_ECANCELED, "the group has been closed");
  groups_.erase(group);
}

Worker::Id Worker::add_group(Communicator group) {
  return groups_.emplace(++last_id_, std::move(group)).first->first;
}

Communicator& Worker::find_group(Id group) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) throw Error(FI_EOPBADSTATE, "the group has been closed");
  return found->second;
}

Worker::Request& Worker::find_request(Id request) {
  const auto found = requests_.find(request);
  if (found == requests_.end()) throw Error(FI_ENOENT, "the request has been released");
  return found->second;
}

// Returns 0 if the request has succeeded as soon as `post` returns.
Worker::Id Worker::add_request(auto post) {
  const Id id = ++last_id_;
  Request& request = requests_[id];
  try {
    post(request);
  } catch (...) {
    requests_.erase(id);
    throw;
  }
  if (!request.completion.is_done() || request.completion.error() != 0) return id;
  requests_.erase(id);
  return 0;
}

Worker::Id Worker::start(Id group, sharp_collective call, const void* input, void* output) {
  const std::scoped_lock lock(mutex_);
  call.coll_addr = find_group(group).address();
  return add_request([&](Request& request) { post(request, call, input, output); });
}

Worker::Id Worker::send(Id group, std::int64_t to, std::int64_t tag, Bytes data) {
  const std::scoped_lock lock(mutex_);
  Communicator& members = find_group(group);
  const fi_addr_t channel = members.channel(members.rank(), members.check_peer(to), tag);
  return add_request(
      [&](Request& request) { post_message(request, channel, data.data(), nullptr, data.size()); });
}

Worker::Id Worker::receive(Id group, std::int64_t from, std::int64_t tag, MutableBytes buffer) {
  const std::scoped_lock lock(mutex_);
  Communicator& members = find_group(group);
  std::optional<std::size_t> source;
  if (from != SHARP_CLIENT_ANY_SOURCE) source = members.check_peer(from);
  const auto comes_first = [&](const UnmatchedReceive& earlier) {
    return earlier.group == group && earlier.tag == tag;
  };
  return add_request([&](Request& request) {
    if (source && std::ranges::none_of(unmatched_, comes_first)) {
      request.source = *source;
      return post_message(request, members.channel(*source, members.rank(), tag), nullptr,
                          buffer.data(), buffer.size());
    }
    unmatched_.push_back({&request, group, source, tag, buffer});
    last_unmatched_ = Clock::now();
    wake_waiters();
  });
}

void Worker::post(Request& request, sharp_collective call, const void* input, void* output) {
  fid_ep* ep = client_.ep.get();
  call.size = sizeof call;
  request.address = call.coll_addr;
  const auto try_with = [&](std::uint64_t flags) {
    sharp_prepared* prepared = nullptr;
    int result = ops_->prepare_collective(ep, &call, flags, &prepared);
    if (result == 0) result = ops_->post(ep, prepared, input, output, request.completion.context());
    ops_->release(ep, prepared);
    return result;
  };
  int result = try_with(input != nullptr && input == output ? SHARP_IN_PLACE : 0);
  // The smaller buffer may be this rank's section of the larger.
  if (result == -FI_EADDRINUSE) result = try_with(SHARP_IN_PLACE);
  if (result == -FI_EAGAIN) throw Error(FI_EAGAIN, "too many operations are in flight");
  if (result < 0) {
    throw Error(-result, fmt::format("the provider refuses the call: {}", fi_strerror(-result)));
  }
  if (result == 0) request.completion.succeed(0);
}

void Worker::post_message(Request& request, fi_addr_t channel, const void* input, void* output,
                          std::size_t size) {
  std::array<std::size_t, 2> counts{};
  counts[Communicator::kSender] = size;
  sharp_collective call{};
  call.coll_addr = channel;
  call.coll = SHARP_GATHERV;
  call.datatype = FI_UINT8;
  call.root = Communicator::kReceiver;
  call.count = input != nullptr ? size : 0;
  call.receive.counts = counts.data();
  post(request, call, input, output);
}

// Returns whether it has posted one, or has failed to.
bool Worker::match_a_receive() {
  for (auto receive = unmatched_.begin(); receive != unmatched_.end(); ++receive) {
    Communicator& members = find_group(receive->group);
    for (std::size_t turn = 0; turn < (receive->source ? 1 : members.size()); ++turn) {
      // The search starts after the latest source, so that a busy one starves no other.
      const std::size_t source =
          receive->source.value_or((last_source_ + 1 + turn) % members.size());
      const auto could_take = [&](const UnmatchedReceive& earlier) {
        return earlier.group == receive->group && earlier.tag == receive->tag &&
               earlier.source.value_or(source) == source;
      };
      if (source == members.rank() || std::any_of(unmatched_.begin(), receive, could_take)) {
        continue;
      }
      try {
        const fi_addr_t channel = members.channel(source, members.rank(), receive->tag);
        if (!receive->source && ops_->probe(client_.ep.get(), channel) == 0) continue;
        receive->request->source = last_source_ = source;
        post_message(*receive->request, channel, nullptr, receive->buffer.data(),
                     receive->buffer.size());
      } catch (const std::exception& error) {  // The caller may be waiting for another request.
        receive->request->completion.fail(FI_EOTHER, error.what());
      }
      unmatched_.erase(receive);
      return true;
    }
  }
  return false;
}

void Worker::fail_unmatched(auto which, int error, const char* reason) {
  std::erase_if(unmatched_, [&](const UnmatchedReceive& receive) {
    if (!which(receive)) return false;
    receive.request->completion.fail(error, reason);
    return true;
  });
  wake_waiters();
}

bool Worker::wait_until(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds timeout,
                        auto is_done) {
  const Clock::time_point deadline = Clock::now() + timeout;
  while (!is_done()) {
    if (is_interrupted_) throw Error(FI_ECANCELED, "the endpoint has been closed");
    const bool has_news = is_polling_
                              ? has_polled_.wait_until(lock, deadline) == std::cv_status::no_timeout
                              : poll(lock, deadline);
    if (!has_news && Clock::now() >= deadline) return is_done();
  }
  return true;
}

// Returns whether a request may have ended.
bool Worker::poll(std::unique_lock<std::mutex>& lock, Clock::time_point deadline) {
  if (match_a_receive()) {
    has_polled_.notify_all();
    return true;
  }
  // A message for an unmatched receive gives no completion, so it must be looked for again soon.
  const bool can_block = unmatched_.empty();
  const Clock::time_point now = Clock::now();
  const Clock::duration left = std::max(deadline - now, Clock::duration());
  const Clock::duration pause = std::min({(now - last_unmatched_) / 16, kLongestPause, left});
  const auto limit = can_block ? std::chrono::ceil<std::chrono::milliseconds>(left).count() : 0;

  is_polling_ = true;
  lock.unlock();
  fid_cq& cq = *client_.cq;
  fi_cq_msg_entry entry{};
  const ssize_t delivered =
      deliver_entry(cq, fi_cq_sread(&cq, &entry, 1, nullptr, static_cast<int>(limit)), entry);
  if (delivered == 0 && !can_block) {
    pause < kShortestPause ? std::this_thread::yield() : std::this_thread::sleep_for(pause);
  }
  lock.lock();
  is_polling_ = false;
  has_polled_.notify_all();
  // A read that fails leaves the operations in flight, so it must not end a wait.
  return delivered > 0;
}

void Worker::wake_waiters() {
  if (is_polling_) fi_cq_signal(client_.cq.get());
  has_polled_.notify_all();
}

std::optional<std::size_t> Worker::wait(Id request, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!wait_until(lock, timeout, [&] { return find_request(request).completion.is_done(); })) {
    return std::nullopt;
  }
  find_request(request).completion.throw_if_failed();
  return find_request(request).source;
}

std::optional<Worker::Id> Worker::wait_watched(std::chrono::milliseconds timeout) {
  const auto has_ended = [&](Id request) {
    const auto found = requests_.find(request);
    return found == requests_.end() || found->second.completion.is_done();
  };
  std::unique_lock lock(mutex_);
  if (!wait_until(lock, timeout, [&] { return std::ranges::any_of(watched_, has_ended); })) {
    return std::nullopt;
  }
  return watched_.extract(std::ranges::find_if(watched_, has_ended)).value();
}

void Worker::watch(Id request) {
  const std::scoped_lock lock(mutex_);
  watched_.insert(request);
  wake_waiters();
}

void Worker::release(Id request) {
  const std::scoped_lock lock(mutex_);
  const auto found = requests_.find(request);
  if (found != requests_.end() && found->second.completion.is_done()) requests_.erase(found);
}

std::string Worker::diagnose(Id request, bool times_out) {
  const std::scoped_lock lock(mutex_);
  const Request& waiting = find_request(request);
  const auto is_this = [&](const UnmatchedReceive& receive) { return receive.request == &waiting; };
  if (std::ranges::any_of(unmatched_, is_this)) {
    const std::string text = "no rank has sent a message for it";
    if (times_out) fail_unmatched(is_this, FI_ETIMEDOUT, ("timed out: " + text).c_str());
    return text;
  }
  ErrorData text{};
  if (waiting.completion.is_done() ||
      ops_->diagnose(client_.ep.get(), waiting.address, times_out ? SHARP_TIME_OUT : 0, text.data(),
                     text.size()) != 0) {
    return "it has only just ended";
  }
  return text.data();
}

}  // namespace sharp::client
