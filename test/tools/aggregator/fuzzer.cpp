#include "tools/aggregator/fuzzer.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "aggregation/reducer.hpp"
#include "support/fuzz_script.hpp"
#include "tools/aggregator/acceptor.hpp"
#include "tools/aggregator/scripted_host.hpp"

namespace sharp::test {
namespace {

using aggregation::Frame;
using aggregation::Kind;

template <class T>
void sometimes_damage(Script& script, T& value) {
  if (script.next() % 8 == 7) script.damage(std::as_writable_bytes(std::span(&value, 1)));
}

// Hosts that share `terms` agree. Most such frames are valid.
Frame fragment_from(std::uint32_t terms, Rank hosts, std::uint8_t flow, std::uint32_t number) {
  const auto type = static_cast<DataType>(terms % kDataTypes);
  const bool has_any_op = (terms & 0xf00) == 0;
  return {.kind = Kind::fragment,
          .flow = flow,
          .type = type,
          .op = has_any_op ? static_cast<ReduceOp>((terms >> 12) % kAllReduceOps) : ReduceOp::sum,
          .size = 32 * (1 + number % 3),
          .number = number,
          .first = static_cast<std::uint16_t>(number % hosts),
          .order = static_cast<FoldOrder>((terms >> 16) % 2)};
}

// Operands arrive and results leave in any order, as they may over verbs.
class ReducerFuzzer {
 public:
  explicit ReducerFuzzer(Script& script)
      : script_(&script),
        hosts_(1 + script.next() % 5),
        terms_(script.next<std::uint32_t>()),
        reducer_(hosts_, {.fragment_size = 128, .window = 1U + script.next() % 3}) {}

  void step() {
    const int how = script_->next() % 3;
    if (how == 1 && !placed_.empty()) return complete(take(placed_));
    if (how == 2 && !owed_.empty()) return deliver(take(owed_));
    const Rank host = script_->next() % hosts_;
    const auto flow = static_cast<std::uint8_t>(script_->next() % 2);
    Frame frame = fragment_from(terms_, hosts_, flow, numbers_[{host, flow}]++);
    sometimes_damage(*script_, frame);
    const MutableBytes buffer = reducer_.place(host, frame);
    require(buffer.size() == frame.size, "a buffer has the wrong size");
    Data operand(frame.size);
    std::ranges::generate(operand, [&] { return static_cast<std::byte>(random_()); });
    copy_bytes(buffer.data(), operand);
    auto& all = operands_[{frame.flow, frame.number}];
    all.resize(hosts_);
    require(all[host].empty(), "an operand is accepted twice");
    all[host] = operand;
    placed_.push_back({host, frame, {}});
  }

 private:
  struct Pending {
    Rank host;
    Frame frame;
    Bytes result;
  };

  Pending take(std::vector<Pending>& from) {
    std::swap(from[script_->next() % from.size()], from.back());
    const Pending taken = from.back();
    from.pop_back();
    return taken;
  }

  void complete(const Pending& operand) {
    const auto result = reducer_.arrived(operand.host, operand.frame);
    for (Rank host = 0; result && host < hosts_; ++host) {
      owed_.push_back({host, result->frame, result->payload});
    }
  }

  void deliver(const Pending& owed) {
    const auto& operands = operands_.at({owed.frame.flow, owed.frame.number});
    require(std::ranges::all_of(operands, [&](auto& of) { return of.size() == owed.frame.size; }),
            "operands of different sizes are folded");
    require(std::ranges::equal(owed.result, expected_result(owed.frame, operands)),
            "a result is wrong");
    reducer_.note_sent(owed.host, owed.frame);
  }

  Script* script_;
  Rank hosts_;
  std::uint32_t terms_;
  aggregation::Reducer reducer_;
  std::minstd_rand random_{terms_};
  std::map<std::pair<Rank, std::uint8_t>, std::uint32_t> numbers_;
  std::map<std::pair<std::uint8_t, std::uint32_t>, std::vector<Data>> operands_;
  std::vector<Pending> placed_, owed_;
};

void fuzz_reducer(Script& script) {
  ReducerFuzzer fuzzer(script);
  while (!script.empty()) {
    try {
      fuzzer.step();
    } catch (const Error&) {
      continue;  // A daemon would end the session. What was refused must have changed nothing.
    }
  }
}

struct StoppedClockLog final : aggregator::Log {
  Time now() override { return time; }
  void print(std::string_view line) override {
    require(std::ranges::count_if(line, [](char c) { return c < ' ' || c > '~'; }) == 1,
            "a line of the log has a control character");
  }

  Time time = Time() + std::chrono::hours(1);
};

// The whole daemon but its threads, behind a Unix socket. One job keeps to the protocol, and four
// more connections do as the input says.
class DaemonFuzzer {
 public:
  explicit DaemonFuzzer(Script& script) : script_(&script), terms_(script.next<std::uint32_t>()) {
    for (Rank host = 0; host < bystanders_.size(); ++host) {
      bystanders_[host].emplace(address_, &secret_).open(request_of(bystanders_job_, host, 2));
    }
    settle();
  }

  void step() {
    const Rank index = script_->next() % hosts_.size();
    std::optional<ScriptedHost>& host = hosts_[index];
    const int how = script_->next() % 16;
    if (!host || host->ending || how == 0) {
      connect(index);
    } else if (how < 10) {
      const auto flow = static_cast<std::uint8_t>(how % 2);
      Frame frame = fragment_from(terms_, 2, flow, numbers_[index][flow]++);
      Data payload(frame.size);
      sometimes_damage(*script_, frame);
      host->send_raw(bytes_of(frame));
      host->send_raw(payload);
    } else if (how < 12) {
      const auto raw = script_->next<std::array<std::byte, 96>>();
      host->send_raw(Bytes(raw).first(script_->next() % raw.size()));
    } else if (how < 15) {
      host->send({.kind = static_cast<Kind>(script_->next() % 12)});
    } else {
      log_.time += std::chrono::milliseconds(50) * script_->next();
    }
    settle(host->grant ? 1 : kTurnsToConnect);
    if (host->report) aggregator::render_report(*std::exchange(host->report, {}), false);
  }

  void finish() {
    const std::vector operands{Data(64, std::byte{3}), Data(64, std::byte{4})};
    const Frame frame{.kind = Kind::fragment, .op = ReduceOp::sum, .size = 64};
    for (Rank host = 0; host < 2; ++host) bystanders_[host]->send(frame, operands[host]);
    settle();
    for (auto& host : bystanders_) {
      require(host->results.size() == 1 && host->results[0].payload == Data(64, std::byte{7}),
              "another job has been disturbed");
      host.reset();
    }
    for (auto& host : hosts_) host.reset();
    settle();
    log_.time += std::chrono::minutes(1);
    settle();
    const auto usage = admission_.usage();
    require(usage.memory + usage.sessions + usage.connections == 0 && worker_.is_empty(),
            "a session is not freed");
  }

 private:
  static constexpr int kTurnsToConnect = 6;

  static Descriptor listen_at(const SocketAddress& address) {
    Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
    require(::bind(socket.get(), address.get(), address.size()) == 0 &&
                ::listen(socket.get(), 4096) == 0,
            "cannot listen");
    return socket;
  }

  void connect(Rank index) {
    const int how = script_->next() % 8;
    ScriptedHost& host = hosts_[index].emplace(address_, how < 6 ? &secret_ : nullptr);
    numbers_[index] = {};
    if (how < 5) {
      aggregation::Request request = request_of(index / 2, index % 2, 2);
      sometimes_damage(*script_, request);
      host.open(request);
    } else if (how == 5) {
      host.send({.kind = Kind::status});
    } else if (how == 6) {
      aggregation::Hello hello;
      sometimes_damage(*script_, hello);
      const Bytes bytes = bytes_of(hello);
      host.send({.kind = Kind::handshake}, {bytes.begin(), bytes.end()});
      host.send({.kind = Kind::handshake}, Data(script_->next() % 64));
      host.open(request_of(bystanders_job_, 0, 2));
    }
  }

  void settle(int turns = kTurnsToConnect) {
    for (int turn = 0; turn < turns; ++turn) {
      poller_.dispatch(aggregator::kAtOnce);
      acceptor_.tend();
      worker_.turn(aggregator::kAtOnce);
      for (auto& host : bystanders_) {
        if (host) host->advance();
      }
      for (auto& host : hosts_) {
        if (host) host->advance();
      }
    }
  }

  Script* script_;
  std::uint32_t terms_;
  StoppedClockLog log_;
  // They are random, so that no input has the key and no other process the name.
  std::uint64_t bystanders_job_ = log_.random();
  SocketAddress address_ = SocketAddress::abstract(fmt::format("sharp-fuzzer-{}", log_.random()));
  aggregation::Secret secret_{"the fuzzer's own secret"};
  aggregator::Limits limits_{.memory = 8 * MiB, .sessions = 3, .connections = 64, .handshakes = 2};
  aggregator::Admission admission_{log_, limits_, 1, {}};
  aggregator::Context context_{&log_, &admission_, "fuzzer:1", limits_, {}};
  aggregator::Poller poller_{log_};
  aggregator::Worker worker_{context_};
  aggregator::Acceptor acceptor_{context_, poller_, listen_at(address_), secret_, {&worker_}};
  std::array<std::optional<ScriptedHost>, 2> bystanders_;
  std::array<std::optional<ScriptedHost>, 4> hosts_;
  std::array<std::array<std::uint32_t, 2>, 4> numbers_{};
};

}  // namespace

void fuzz_aggregator(Bytes input) {
  Script script(input);
  if (script.next() % 2 == 0) return fuzz_reducer(script);
  DaemonFuzzer fuzzer(script);
  while (!script.empty()) fuzzer.step();
  fuzzer.finish();
}

}  // namespace sharp::test
