#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "aggregation/wire.hpp"
#include "base/non_movable.hpp"
#include "base/platform.hpp"
#include "base/status.hpp"
#include "tools/aggregator/options.hpp"

namespace sharp::aggregator {

// "node3 (rank 24)".
std::string describe_host(const aggregation::Request& request);
std::string host_name_of(const aggregation::Request& request);

// What a session has been given. All threads may read it, except for `ending`.
struct Allotment {
  aggregation::Request first;  // That of the host which came first.
  aggregation::Grant grant;
  std::uint64_t job_label = 0;  // Unlike the job's key, it may be shown.
  std::size_t thread = 0;
  std::size_t memory = 0;
  std::optional<Error> ending{};  // Its thread sets it, for hosts that were on their way there.
};

// Decides which sessions open, on what terms and on which thread, within the limits. A session
// reserves the memory and the connections of all its hosts when the first comes, so the others
// cannot be refused for lack of either. Any thread may call it. Fragments never pass through it.
class Admission : NonMovable {
 public:
  // Our own structures and the kernel's for a socket, without the data in its buffers.
  static constexpr std::size_t kConnectionMemory = 16 * KiB;

  // What the aggregator can offer.
  struct Links {
    Transport transport = Transport::tcp;  // It is `tcp` if there is no RDMA device.
    std::uint32_t tcp_megabits = 0;
    std::uint32_t verbs_megabits = 0;
    std::size_t pinnable = SIZE_MAX;  // All the memory of a session on verbs is pinned.
  };

  struct Usage {
    std::size_t memory = 0;
    std::size_t sessions = 0;
    std::size_t connections = 0;  // Reserved.
    std::uint64_t sessions_opened = 0;
    std::uint64_t refusals = 0;
    bool is_draining = false;
  };

  Admission(Platform& platform, const Limits& limits, std::size_t threads, const Links& links);

  // Finds or opens the session. Throws Error with the reason for a refusal.
  std::shared_ptr<Allotment> admit(const aggregation::Request& request);
  // Nobody else is admitted to it. Each host that is not in `told` gets the reason when it comes.
  void close(const Allotment& session, const Error& reason, std::vector<bool> told);
  // After close(), once it holds no memory or connection.
  void release(const Allotment& session);

  void drain();
  Usage usage() const;

 private:
  struct Key {
    explicit Key(const aggregation::Request& request)
        : job(request.job), group(request.group), team(request.team) {}
    friend auto operator<=>(const Key&, const Key&) = default;

    aggregation::JobKey job;
    std::uint64_t group;
    std::uint32_t team;
  };

  // A session that was refused or has ended, and some of whose hosts have yet to hear of that.
  struct Closed {
    Key key;
    Error reason;
    std::vector<bool> told;
  };

  std::shared_ptr<Allotment> find_or_open(const aggregation::Request& request);
  Allotment allot(const aggregation::Request& request);
  aggregation::Grant choose_grant(const aggregation::Request& request) const;
  void repeat_closure(const aggregation::Request& request);
  void remember(Closed closed);

  Platform* platform_;
  Limits limits_;
  Links links_;

  mutable std::mutex mutex_;
  std::map<Key, std::shared_ptr<Allotment>> open_;
  std::deque<Closed> closed_;
  std::vector<std::size_t> loads_;  // Each thread's hosts.
  Usage usage_;
  std::size_t pinned_ = 0;
};

}  // namespace sharp::aggregator
