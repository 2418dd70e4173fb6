#include "harness.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace sharp::fabtests {
namespace {

constexpr std::chrono::seconds kWaitLimit{60};

client::ClientOptions options_for(const Job& job, std::uint64_t caps, const Rank::Adjust& adjust) {
  client::ClientOptions options = job.options;
  options.caps = caps;
  options.cq_format = FI_CQ_FORMAT_TAGGED;
  if (adjust) adjust(options);
  if (!client::is_offered(options)) throw Skip("the provider does not offer it");
  return options;
}

// False if the case has failed on this rank. A failure ends the program, since the ranks are then
// out of step.
bool run_case(const Case& test, const Job& job) {
  try {
    test.run(job);
    job.rendezvous->barrier();
    if (job.rank() == 0) fmt::print("{}: passed\n", test.name);
  } catch (const Skip& reason) {
    if (job.rank() == 0) fmt::print("{}: skipped: {}\n", test.name, reason.what());
  } catch (const std::exception& failure) {
    fmt::print("{}: FAILED on rank {}: {}\n", test.name, job.rank(), failure.what());
    return false;
  }
  return true;
}

int parse_and_run(int argc, char** argv, const char* purpose, std::span<const Case> cases) {
  Job job{.options = {}, .iterations = 3, .size = 300000, .rendezvous = nullptr};
  client::RendezvousOptions bootstrap{
      .address = "", .rank = client::RendezvousOptions::kAnyRank, .ranks = 2};
  std::string port = "47228";
  std::string type = "rdm";
  std::string only;
  std::string except;
  bool any_address = false;

  CLI::App app(std::string(purpose) + " Start as many copies as there are ranks.");
  app.add_option("-s", job.options.node, "Address of the first rank's host")->required();
  app.add_option("-n", bootstrap.ranks, "Number of ranks")
      ->check(CLI::Range(2, 1024))
      ->capture_default_str();
  app.add_option("-B,-P", port, "Port at which the ranks meet")->capture_default_str();
  app.add_option("-p", job.options.provider, "Provider")->capture_default_str();
  app.add_option("-f", job.options.fabric, "Fabric");
  app.add_option("-d", job.options.domain, "Domain");
  app.add_option("-e", type, "Endpoint type")->check(CLI::IsMember({"rdm"}));
  app.add_option("-I", job.iterations, "Iterations")
      ->check(CLI::Range(1, 1000000))
      ->capture_default_str();
  app.add_option("-S", job.size, "Largest transfer, in bytes")
      ->check(CLI::Range(64, 1 << 30))
      ->capture_default_str();
  app.add_option("-T", only, "Run only the cases whose names contain this");
  app.add_flag("-A", any_address,
               "Leave the endpoints' address to the provider, even if -s is loopback");
  app.add_option("-X", except, "Leave out the case of this name");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const bool is_ipv6 = job.options.node.find(':') != std::string::npos;
  bootstrap.address =
      fmt::format(fmt::runtime(is_ipv6 ? "[{}]:{}" : "{}:{}"), job.options.node, port);
  bootstrap.shared_options = fmt::format("{} -n {} -I {} -S {} -T '{}'", purpose, bootstrap.ranks,
                                         job.iterations, job.size, only);
  client::Socket listener;
  try {
    listener = client::Socket::listen(bootstrap.address);
    bootstrap.rank = 0;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): another copy was first.
  }
  client::Rendezvous rendezvous(bootstrap, listener);
  job.rendezvous = &rendezvous;
  job.options.node = any_address ? "" : rendezvous.loopback_address();
  job.options.preference = rendezvous.preference();

  std::size_t chosen = 0;
  for (const Case& test : cases) {
    if (std::string_view(test.name).find(only) == std::string_view::npos || test.name == except) {
      continue;
    }
    ++chosen;
    if (!run_case(test, job)) return 1;
  }
  if (chosen == 0) throw std::runtime_error("no case has such a name");
  return 0;
}

}  // namespace

void expect(bool holds, const std::string& rule, std::source_location where) {
  if (!holds) throw std::runtime_error(fmt::format("{} (line {})", rule, where.line()));
}

Rank::Rank(const Job& job, std::uint64_t caps, const Adjust& adjust)
    : Client(options_for(job, caps, adjust)), job_(&job), names_(exchange_names(*job.rendezvous)) {
  for (const client::Name& other : names_) addresses.push_back(resolve(other));
  job.rendezvous->while_waiting([this] { progress(); });
  barrier();
}

// The barrier keeps this endpoint open while another rank may still need it.
Rank::~Rank() {
  if (std::uncaught_exceptions() == 0) {
    try {
      barrier();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next barrier fails too.
    }
  }
  job_->rendezvous->while_waiting();
}

void Rank::progress() const {
  fi_cq_tagged_entry entry{};
  fi_cq_err_entry error{};
  const ssize_t result = fi_cq_read(cq.get(), &entry, 1);
  if (result == -FI_EAGAIN) return;
  if (result == -FI_EAVAIL) {
    if (fi_cq_readerr(cq.get(), &error, 0) == -FI_EAGAIN) return;  // Another thread has taken it.
    entry = {error.op_context, error.flags, error.len, error.buf, error.data, error.tag};
  } else {
    check(result, "fi_cq_read");
  }
  if (auto* call = static_cast<Call*>(entry.op_context);
      call != nullptr && (entry.flags & FI_REMOTE_WRITE) == 0) {
    call->entry = entry;
    call->error = error.err;
    ++call->completions;
  } else {
    strays.push_back(entry);
  }
}

void Rank::progress_and_yield() const {
  progress();
  std::this_thread::yield();
}

void Rank::poll_until(const std::function<bool()>& done) const {
  expect(client::poll_until(
             done, [&] { progress_and_yield(); }, client::Deadline(kWaitLimit)),
         "an operation never ended");
}

int Rank::await(const Call& call) const {
  poll_until([&] { return call.completions > 0; });
  return call.error;
}

void Rank::post(std::string_view name, const std::function<ssize_t()>& call) const {
  expect(client::post(
             name, call, [&] { progress_and_yield(); }, client::Deadline(kWaitLimit)),
         "an operation never ended");
}

// The client checks that the join ends with FI_JOIN_COMPLETE and its context.
Group Rank::join(std::span<const std::size_t> members) const {
  std::vector<client::Name> names = members.empty() ? names_ : std::vector<client::Name>();
  for (const std::size_t member : members) names.push_back(names_[member]);
  std::optional<Group> group = Client::join(names, kWaitLimit, [&] { progress_and_yield(); });
  expect(group.has_value(), "an operation never ended");
  return std::move(*group);
}

int run(int argc, char** argv, const char* purpose, std::span<const Case> cases) noexcept {
  try {
    return parse_and_run(argc, argv, purpose, cases);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s: %s\n", argv[0], error.what()));
    return 1;
  }
}

}  // namespace sharp::fabtests
