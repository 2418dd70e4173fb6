// The rules of fi_msg(3), fi_tagged(3), fi_rma(3), fi_atomic(3), fi_cq(3), fi_cntr(3) and
// fi_poll(3), on an endpoint that has collectives too. Each rank talks to the next.

#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "harness.hpp"

namespace sharp::fabtests {
namespace {

using Words = std::vector<std::uint64_t>;

Words words_of(std::size_t rank, std::size_t count) {
  Words words(count);
  for (std::size_t i = 0; i < count; ++i) words[i] = (rank + 1) * 1000003 + i;
  return words;
}

void barrier(const Rank& self, const Group& group, std::uint64_t flags = 0) {
  Call call;
  self.post("fi_barrier2",
            [&] { return fi_barrier2(self.ep.get(), group.address(), flags, &call); });
  expect(self.await(call) == 0, "the barrier succeeds");
}

void send(const Rank& self, const Words& data, Call& call, std::uint64_t tag = 1) {
  self.post("fi_tsend", [&] {
    return fi_tsend(self.ep.get(), data.data(), data.size() * 8, nullptr, self.next(), tag, &call);
  });
}

void receive(const Rank& self, Words& data, Call& call, std::uint64_t tag = 1,
             std::uint64_t ignore = 0) {
  self.post("fi_trecv", [&] {
    return fi_trecv(self.ep.get(), data.data(), data.size() * 8, nullptr, FI_ADDR_UNSPEC, tag,
                    ignore, &call);
  });
}

// A counter for some operations, which is bound before the endpoint is enabled.
struct Counted {
  Rank::Adjust binding(std::uint64_t flags) {
    return [this, flags](client::ClientOptions& options) {
      options.before_enable = [this, flags](client::Client& client) {
        fi_cntr_attr attr{};
        attr.wait_obj = FI_WAIT_UNSPEC;
        check(fi_cntr_open(client.domain.get(), &attr, &counter, nullptr), "fi_cntr_open");
        client.counters.emplace_back(counter);
        check(fi_ep_bind(client.ep.get(), &counter->fid, flags), "fi_ep_bind");
      };
    };
  }

  fid_cntr* counter = nullptr;
};

// Memory that the previous rank may access, and the address and key of the next rank's.
struct Window {
  Window(const Job& job, const Rank& self, std::size_t count) : memory(count) {
    region = self.register_memory(std::as_writable_bytes(std::span(memory)),
                                  FI_REMOTE_READ | FI_REMOTE_WRITE, 77);
    const bool by_address = (self.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    const std::array<std::uint64_t, 2> own{
        by_address ? reinterpret_cast<std::uintptr_t>(memory.data()) : 0, fi_mr_key(region.get())};
    const auto next = job.rendezvous->allgather_value(own).at((job.rank() + 1) % job.ranks());
    address = next[0];
    key = next[1];
  }

  Words memory;
  client::Open<fid_mr> region;
  std::uint64_t address;
  std::uint64_t key;
};

template <fi_cq_format Format>
void messages(const Job& job) {
  const Rank self(job, FI_MSG | FI_COLLECTIVE, [](auto& options) { options.cq_format = Format; });
  for (const std::size_t count : {std::size_t{0}, std::size_t{1}, job.size / 8}) {
    const Words out = words_of(job.rank(), count);
    Words in(count + 1);
    Call sent;
    Call received;
    self.post("fi_recv", [&] {
      return fi_recv(self.ep.get(), in.data(), in.size() * 8, nullptr, FI_ADDR_UNSPEC, &received);
    });
    self.barrier();
    self.post("fi_senddata", [&] {
      return fi_senddata(self.ep.get(), out.data(), count * 8, nullptr, 9, self.next(), &sent);
    });
    expect(self.await(sent) == 0 && self.await(received) == 0, "the message succeeds");
    in.pop_back();
    expect(in == words_of(self.previous_rank(), count), "the data arrives");
    const fi_cq_tagged_entry& entry = received.entry;
    expect(Format == FI_CQ_FORMAT_CONTEXT ? entry.flags == 0
                                          : (entry.flags & FI_RECV) != 0 && entry.len == count * 8,
           "an entry has flags and a length if, and only if, its format has");
    expect(entry.data == (Format >= FI_CQ_FORMAT_DATA ? 9 : 0), "the same goes for remote data");
  }
}

void tags_match(const Job& job) {
  const Rank self(job, FI_TAGGED | FI_COLLECTIVE);
  std::array<Words, 2> in{Words(1), Words(1)};
  const std::array<Words, 2> out{Words{10}, Words{20}};
  std::array<Call, 4> calls;
  receive(self, in[0], calls[0], 0x20, 0xf);
  receive(self, in[1], calls[1], 0x11);
  self.barrier();
  send(self, out[0], calls[2], 0x11);
  send(self, out[1], calls[3], 0x27);
  for (const Call& call : calls) expect(self.await(call) == 0, "the message succeeds");
  expect(in[0][0] == 20 && in[1][0] == 10 && calls[0].entry.tag == 0x27,
         "messages go to the receives whose tags match");
}

// Receives that match anything, and a counter, while collectives go over the same connections.
void collectives_stay_hidden(const Job& job) {
  Counted counted;
  const Rank self(job, FI_MSG | FI_TAGGED | FI_COLLECTIVE, counted.binding(FI_SEND | FI_RECV));
  Words in(100);
  std::array<Call, 2> calls;
  receive(self, in, calls[0], 0, ~std::uint64_t{0});
  self.post("fi_recv", [&] {
    return fi_recv(self.ep.get(), in.data(), 800, nullptr, FI_ADDR_UNSPEC, &calls[1]);
  });
  const Group group = self.join();
  for (std::size_t round = 0; round < job.iterations; ++round) barrier(self, group);
  expect(calls[0].completions + calls[1].completions == 0 && self.strays.empty(),
         "no receive sees a collective's message");
  expect(fi_cntr_read(counted.counter) == 0, "no counter does");
  for (Call& call : calls) {
    check(fi_cancel(&self.ep->fid, &call), "fi_cancel");
    expect(self.await(call) == FI_ECANCELED, "a canceled receive ends with FI_ECANCELED");
  }
}

void counters_count(const Job& job) {
  Counted counted;
  const Rank self(job, FI_TAGGED | FI_COLLECTIVE, [&](client::ClientOptions& options) {
    counted.binding(FI_SEND | FI_RECV)(options);
    options.cq_bind_flags |= FI_SELECTIVE_COMPLETION;
  });
  const Words out = words_of(job.rank(), 4);
  std::array<Words, 2> in{Words(4), Words(4)};
  std::array<Call, 3> calls;
  receive(self, in[0], calls[0]);
  receive(self, in[1], calls[1]);
  self.barrier();
  send(self, out, calls[2]);
  self.post("fi_tinject",
            [&] { return fi_tinject(self.ep.get(), out.data(), 32, self.next(), 1); });
  expect(fi_cntr_wait(counted.counter, 4, 50000) == 0, "sends, injects and receives are counted");
  expect(in[1] == words_of(self.previous_rank(), 4), "a counted receive has its data");
  self.barrier();
  expect(std::ranges::all_of(calls, [](const Call& call) { return call.completions == 0; }),
         "selective completion writes nothing unasked");
  expect(fi_cntr_wait(counted.counter, 5, 10) == -FI_ETIMEDOUT, "a wait for more times out");
  expect(fi_cntr_set(counted.counter, 1) == 0 && fi_cntr_add(counted.counter, 2) == 0 &&
             fi_cntr_read(counted.counter) == 3,
         "a counter can be set and added to");
}

void multi_receive(const Job& job) {
  Counted counted;
  const Rank self(job, FI_MSG | FI_MULTI_RECV | FI_COLLECTIVE, [&](client::ClientOptions& options) {
    counted.binding(FI_RECV)(options);
    options.before_enable = [bind = options.before_enable](client::Client& client) {
      bind(client);
      const std::size_t least = 32;
      check(
          fi_setopt(&client.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least),
          "fi_setopt");
    };
  });
  Words in(12);
  Call buffer;
  const iovec memory{in.data(), in.size() * 8};
  const fi_msg message{&memory, nullptr, 1, FI_ADDR_UNSPEC, &buffer, 0};
  self.post("fi_recvmsg",
            [&] { return fi_recvmsg(self.ep.get(), &message, FI_MULTI_RECV | FI_COMPLETION); });
  self.barrier();
  const Words out = words_of(job.rank(), 12);
  for (std::size_t first = 0; first < 12; first += 4) {
    self.post("fi_inject", [&] { return fi_inject(self.ep.get(), &out[first], 32, self.next()); });
  }
  self.poll_until([&] { return (buffer.entry.flags & FI_MULTI_RECV) != 0; });
  expect(buffer.completions >= 3 && in == words_of(self.previous_rank(), 12),
         "messages fill the buffer in turn, and the last frees it");
  expect(fi_cntr_read(counted.counter) == 3, "each is counted");
}

void remote_memory(const Job& job) {
  Counted counted;
  const Rank self(job, FI_RMA | FI_COLLECTIVE, counted.binding(FI_READ | FI_WRITE));
  const std::size_t count = job.size / 8;
  const Window window(job, self, count);
  const Words out = words_of(job.rank(), count);
  Words back(count);
  std::array<Call, 2> calls;
  self.post("fi_writedata", [&] {
    return fi_writedata(self.ep.get(), out.data(), count * 8, nullptr, 5, self.next(),
                        window.address, window.key, calls.data());
  });
  expect(self.await(calls[0]) == 0, "the write succeeds");
  self.poll_until([&] { return !self.strays.empty(); });
  expect(self.strays[0].data == 5 && window.memory == words_of(self.previous_rank(), count),
         "remote data comes once the write has landed");
  self.barrier();
  self.post("fi_read", [&] {
    return fi_read(self.ep.get(), back.data(), count * 8, nullptr, self.next(), window.address,
                   window.key, &calls[1]);
  });
  expect(self.await(calls[1]) == 0 && back == out, "a read gives back what was written");
  expect(fi_cntr_wait(counted.counter, 2, 50000) == 0, "both are counted");
  self.barrier();
}

void atomics(const Job& job) {
  const Rank self(job, FI_ATOMIC | FI_COLLECTIVE);
  std::size_t most = 0;
  expect(fi_fetch_atomicvalid(self.ep.get(), FI_UINT64, FI_SUM, &most) == 0 && most > 0,
         "a sum of integers is valid");
  const Window window(job, self, 1);
  const std::uint64_t five = 5;
  const std::uint64_t ten = 10;
  std::array<std::uint64_t, 2> old{};
  std::array<Call, 3> calls;
  fid_ep* ep = self.ep.get();
  self.post("fi_atomic", [&] {
    return fi_atomic(ep, &five, 1, nullptr, self.next(), window.address, window.key, FI_UINT64,
                     FI_SUM, calls.data());
  });
  expect(self.await(calls[0]) == 0, "the atomic succeeds");
  self.poll_until([&] { return window.memory[0] >= 5; });
  self.barrier();
  self.post("fi_fetch_atomic", [&] {
    return fi_fetch_atomic(ep, &five, 1, nullptr, old.data(), nullptr, self.next(), window.address,
                           window.key, FI_UINT64, FI_SUM, &calls[1]);
  });
  expect(self.await(calls[1]) == 0 && old[0] == 5, "a fetch gives the old value");
  self.post("fi_compare_atomic", [&] {
    return fi_compare_atomic(ep, &five, 1, nullptr, &ten, nullptr, &old[1], nullptr, self.next(),
                             window.address, window.key, FI_UINT64, FI_CSWAP, &calls[2]);
  });
  expect(self.await(calls[2]) == 0 && old[1] == 10, "so does a swap");
  self.barrier();
  expect(window.memory[0] == 5, "the swap has taken effect");
}

// Sleeps on the CQ's descriptor until the call has ended.
void sleep_until_done(const Rank& self, const Call& call) {
  pollfd descriptor{-1, POLLIN, 0};
  fid* cq = &self.cq->fid;
  check(fi_control(cq, FI_GETWAIT, &descriptor.fd), "FI_GETWAIT");
  for (; call.completions == 0; self.progress()) {
    if (fi_trywait(self.fabric.get(), &cq, 1) == 0) {
      expect(::poll(&descriptor, 1, 50000) == 1, "the descriptor wakes its sleeper");
    }
  }
}

void wait_descriptor(const Job& job) {
  const Rank self(job, FI_TAGGED | FI_COLLECTIVE, [](auto& options) { options.wait = FI_WAIT_FD; });
  const Group group = self.join();
  for (std::size_t round = 0; round < job.iterations; ++round) {
    const Words out = words_of(job.rank(), job.size / 8);
    Words in(out.size());
    std::array<Call, 3> calls;
    receive(self, in, calls[0]);
    self.barrier();
    if (job.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    send(self, out, calls[1]);
    sleep_until_done(self, calls[0]);
    sleep_until_done(self, calls[1]);
    self.post("fi_barrier", [&] { return fi_barrier(self.ep.get(), group.address(), &calls[2]); });
    sleep_until_done(self, calls[2]);
    expect(in == words_of(self.previous_rank(), in.size()), "the data arrives");
  }
  fi_cq_tagged_entry entry{};
  expect(fi_cq_sread(self.cq.get(), &entry, 1, nullptr, 10) == -FI_EAGAIN,
         "a blocking read of nothing times out");
}

constexpr auto kCases = std::to_array<Case>({
    {"messages, context format", messages<FI_CQ_FORMAT_CONTEXT>},
    {"messages, message format", messages<FI_CQ_FORMAT_MSG>},
    {"messages, data format", messages<FI_CQ_FORMAT_DATA>},
    {"messages, tagged format", messages<FI_CQ_FORMAT_TAGGED>},
    {"tags", tags_match},
    {"wildcards and cancel", collectives_stay_hidden},
    {"counters", counters_count},
    {"multi-receive", multi_receive},
    {"RMA", remote_memory},
    {"atomics", atomics},
    {"wait descriptor", wait_descriptor},
});

}  // namespace
}  // namespace sharp::fabtests

int main(int argc, char** argv) {
  return sharp::fabtests::run(argc, argv, "Tests point-to-point transfers.",
                              sharp::fabtests::kCases);
}
