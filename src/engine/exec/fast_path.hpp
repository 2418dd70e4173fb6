#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/exec/chunk.hpp"
#include "engine/exec/spinner.hpp"
#include "engine/proto/channel.hpp"

namespace sharp {

// Runs a collective that is PreparedCollective::is_short, in a fraction of a ChunkRunner's
// instructions. It sends the same messages through the same calls of the Channel, so members need
// not agree on using it, and it is matched, credited and traced like any other. Its calls are as in
// ChunkRunner.
//
// It is compiled twice. The plain form needs equal blocks and a built-in kernel, and the general
// one asks a Chunk where everything is.
class FastPath {
 public:
  void begin(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request);
  void move_to(const PreparedCollective& copy) { call_ = &copy; }
  bool run(Waiter* waiter);  // Without one, it never waits.
  // Both of those, for one that is PreparedCollective::runs_straight and is not traced. It notes
  // how far it is only if it has to wait, and then goes on as run() does.
  bool run_straight(Channel& channel, const Request& request, Waiter* waiter);
  void begin_general(Channel& channel, Pool<ScratchBuffer>& scratch, const Request& request);
  bool run_general(Waiter* waiter);

  void cancel();
  bool drain() { return sends_.reset(); }
  std::optional<Rank> first_awaited() const;
  void find_awaited(std::vector<Rank>& ranks) const;
  void detach_borrowed();

 private:
  using Round = ShortPlan::Round;
  using Transfer = ShortPlan::Transfer;

  struct Receive {
    Message message{};
    Span record;
    bool is_awaited = false;
  };

  enum class Form : std::uint8_t { plain, general };
  enum class Stop : std::uint8_t { at_start, at_send, at_receive, at_end };

  void bind(Channel& channel, const Request& request);
  bool send_straight(Channel& channel, const Transfer& send, std::size_t size,
                     std::uint8_t credits);
  bool receive_straight(Channel& channel, const Round& round, std::size_t size,
                        std::uint8_t credits);
  void reduce_pair(const Round& round);
  void apply_kernel(Place result, std::span<const std::byte* const> operands,
                    std::size_t count) const;
  bool resume(const Round& round, Stop stop, Waiter* waiter);
  template <Form Which>
  void copy(const Round& round);
  template <Form Which>
  bool run_rounds(Waiter* waiter);
  template <Form Which>
  bool start(const Round& round, Waiter* waiter);
  template <Form Which>
  bool wait(const Round& round, Waiter* waiter);
  template <Form Which>
  void reduce(const Round& round);
  template <Form Which>
  const Link* send(const Transfer& transfer, const Link* previous);
  template <Form Which>
  [[gnu::noinline]] bool wait_and_send(const Transfer& transfer, Waiter* waiter);
  template <Form Which>
  [[gnu::noinline, gnu::flatten]] bool wait_and_receive(const Transfer& transfer, Receive& open,
                                                        Waiter& waiter);
  template <Form Which>
  [[gnu::noinline]] void prefetch_next_call() const;
  bool wait_for_sends(Waiter* waiter);
  bool blocked() const;
  void release_work();

  template <Form Which>
  std::size_t size_of(Place place) const {
    return Which == Form::general ? chunk_.size_of(place) : place.blocks.count * block_size_;
  }
  template <Form Which>
  std::byte* address(Place place) const {
    return Which == Form::general ? chunk_.address(place)
                                  : buffers_[code(place.buffer)] + place.blocks.first * block_size_;
  }

  Channel* channel_ = nullptr;
  const PreparedCollective* call_ = nullptr;
  std::array<std::byte*, 3> buffers_{};  // By Buffer.
  std::size_t block_size_ = 0;
  Pool<ScratchBuffer>* scratch_ = nullptr;
  ScratchBuffer* work_ = nullptr;

  const Round* round_ = nullptr;
  const Round* end_ = nullptr;
  // If the round has blocked while it was starting, how many receives and sends it had started.
  std::uint32_t receives_posted_ = 0;
  std::uint32_t sends_posted_ = 0;
  bool is_posted_ = false;
  Sends sends_;
  std::array<Receive, kMaxFanIn> receives_;
  Chunk chunk_;
};

}  // namespace sharp
