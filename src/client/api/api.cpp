// The entry points of sharp_client.h. No exception leaves them.

#include <memory>
#include <new>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/launcher.hpp"
#include "base/parse.hpp"
#include "client/api/sharp_client.h"
#include "client/api/worker.hpp"

using sharp::client::Error;
using sharp::client::Worker;

struct sharp_client {       // NOLINT(*-identifier-naming): it is named in C.
  std::shared_mutex mutex;  // Each call holds it shared, so that closing can wait for them.
  std::unique_ptr<Worker> worker;
};

namespace {

sharp::client::ErrorData& last_reason() {
  thread_local sharp::client::ErrorData reason{};
  return reason;
}

void set_reason(std::string_view text) {
  last_reason()[text.copy(last_reason().data(), last_reason().size() - 1)] = '\0';
}

std::int64_t guarded(auto call) noexcept {
  try {
    return static_cast<std::int64_t>(call());
  } catch (const Error& error) {
    set_reason(error.what());
    return -error.code;
  } catch (const std::bad_alloc&) {
    set_reason("out of memory");
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    set_reason(error.what());
    return -FI_EOTHER;
  }
}

std::int64_t with_worker(sharp_client* client, auto call) noexcept {
  return guarded([&] {
    if (client == nullptr) {
      throw Error(FI_EINVAL, "a forked process cannot use its parent's groups");
    }
    const std::shared_lock lock(client->mutex);
    if (!client->worker) throw Error(FI_ECANCELED, "the endpoint has been closed");
    return call(*client->worker);
  });
}

std::string read_variable(const char* name) {
  return std::string(sharp::trim(sharp::read_environment(name)[name]));
}

template <class Value>
std::int64_t or_in_progress(const std::optional<Value>& value) {
  return value ? static_cast<std::int64_t>(*value) : -FI_EINPROGRESS;
}

}  // namespace

const char* sharp_client_reason() {
  return last_reason().data();
}

void sharp_client_launch(uint32_t* rank, uint32_t* size, uint64_t* job) {
  sharp::Launch launch;
  guarded([&] { return (launch = sharp::find_launch(sharp::read_environment(""))).size; });
  *rank = launch.rank;
  *size = launch.size;
  *job = launch.job;
}

int64_t sharp_client_open(sharp_client** client, void* name, const char* member,
                          const char* variable) {
  return guarded([&] {
    auto opened = std::make_unique<sharp_client>();
    sharp::client::EntryPreference preference{.member = member != nullptr ? member : ""};
    if (variable != nullptr && read_variable("FI_SHARP_IFACE").empty()) {
      preference.interfaces = read_variable(variable);
      preference.variable = variable;
    }
    opened->worker = std::make_unique<Worker>(preference);
    const sharp::client::Name own = opened->worker->name();
    sharp::copy_bytes(name, own);
    *client = opened.release();
    return own.size();
  });
}

void sharp_client_close(sharp_client* client) {
  if (with_worker(client, [](Worker& worker) { return worker.interrupt(), 0; }) != 0) return;
  const std::scoped_lock lock(client->mutex);
  client->worker.reset();
}

void sharp_client_destroy(sharp_client* client) {
  delete client;
}

int64_t sharp_client_join(sharp_client* client, const void* const* names, const size_t* name_sizes,
                          const size_t* job_ranks, size_t count, size_t job_size, double seconds) {
  return with_worker(client, [&](Worker& worker) {
    std::vector<sharp::client::Name> members;
    for (std::size_t i = 0; i < count; ++i) {
      const auto* name = static_cast<const std::byte*>(names[i]);
      members.emplace_back(name, name + name_sizes[i]);
    }
    return worker.join(members, job_ranks, job_size, sharp::client::Seconds(seconds));
  });
}

int64_t sharp_client_subgroup(sharp_client* client, int64_t parent, const size_t* ranks,
                              size_t count, uint64_t key) {
  return with_worker(
      client, [&](Worker& worker) { return worker.make_subgroup(parent, {ranks, count}, key); });
}

int64_t sharp_client_is_on_one_host(sharp_client* client, int64_t group) {
  return with_worker(client, [&](Worker& worker) { return worker.is_on_one_host(group); });
}

void sharp_client_leave(sharp_client* client, int64_t group) {
  with_worker(client, [&](Worker& worker) { return worker.leave(group), 0; });
}

int64_t sharp_client_collective(sharp_client* client, int64_t group, int coll, int datatype, int op,
                                size_t root, const void* buf, void* result, size_t count,
                                const size_t* send_counts, const size_t* receive_counts) {
  sharp_collective call{};
  call.coll = coll;
  call.datatype = static_cast<fi_datatype>(datatype);
  call.op = op;
  call.root = root;
  call.count = count;
  call.send.counts = send_counts;
  call.receive.counts = receive_counts;
  return with_worker(client,
                     [&](Worker& worker) { return worker.start(group, call, buf, result); });
}

int64_t sharp_client_send(sharp_client* client, int64_t group, int64_t to, int64_t tag,
                          const void* buf, size_t size) {
  return with_worker(client, [&](Worker& worker) {
    return worker.send(group, to, tag, {static_cast<const std::byte*>(buf), size});
  });
}

int64_t sharp_client_receive(sharp_client* client, int64_t group, int64_t from, int64_t tag,
                             void* buf, size_t size) {
  return with_worker(client, [&](Worker& worker) {
    return worker.receive(group, from, tag, {static_cast<std::byte*>(buf), size});
  });
}

int64_t sharp_client_wait(sharp_client* client, int64_t request, int milliseconds) {
  return with_worker(client, [&](Worker& worker) {
    return or_in_progress(worker.wait(request, std::chrono::milliseconds(milliseconds)));
  });
}

void sharp_client_release(sharp_client* client, int64_t request) {
  with_worker(client, [&](Worker& worker) { return worker.release(request), 0; });
}

int64_t sharp_client_watch(sharp_client* client, int64_t request) {
  return with_worker(client, [&](Worker& worker) { return worker.watch(request), 0; });
}

int64_t sharp_client_wait_watched(sharp_client* client, int milliseconds) {
  return with_worker(client, [&](Worker& worker) {
    return or_in_progress(worker.wait_watched(std::chrono::milliseconds(milliseconds)));
  });
}

int64_t sharp_client_diagnose(sharp_client* client, int64_t request, int times_out) {
  return with_worker(client, [&](Worker& worker) {
    set_reason(worker.diagnose(request, times_out != 0));
    return 0;
  });
}
