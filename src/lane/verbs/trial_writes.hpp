#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lane/trial.hpp"
#include "lane/verbs/reachability.hpp"

namespace sharp::verbs {

// Writes one packet of the largest size from each rail to each rail of the next member.
//
// It has queue pairs of its own, which give up in under a second. A write is posted only once the
// far end is ready, and the far device acknowledges it, so a slow peer cannot make it fail.
class TrialWrites final : public Trial {
 public:
  TrialWrites(const Rails& rails, Platform& platform, Reachability& reachability);

  Bytes describe() override { return bytes_of(report_.ports); }
  Bytes offer(Bytes description) override;
  Bytes answer(Bytes offer) override;
  void start(Bytes answer) override;
  bool has_ended() override;
  Bytes report() override { return bytes_of(report_); }
  void conclude(std::span<const Member> ring, std::size_t own) override;

 private:
  // An offer or an answer.
  struct Ends {
    std::array<HalfAddress, kMaxRails> pairs;  // By the sender's rail, and then the receiver's.
    std::uint64_t page;
    std::array<std::uint32_t, kMaxRails> rkeys;
  };
  struct Side {
    Ends ends{};
    std::array<std::array<Owned<ibv_qp>, kMaxRails>, kMaxRails> qps{};
  };
  struct Report {
    HalfAddress ports;
    Reach reached;
    std::uint32_t is_void;  // The member could not do its part, so the trial shows nothing.
  };

  template <class Body>
  void unless_void(Body body);
  void create(Side& side, std::size_t rail, std::size_t other);
  void connect(Side& side, const Ends& peer);
  void write(std::size_t rail, std::size_t other, const Ends& peer);

  // Destroyed from the bottom up.
  const Rails* rails_;
  Platform* platform_;
  Reachability* reachability_;
  Mapping page_;
  std::array<Owned<ibv_mr>, kMaxRails> mrs_{};
  std::array<Owned<ibv_cq>, kMaxRails> cqs_{};
  Side to_next_;
  Side from_previous_;
  Report report_{};
  std::size_t pending_ = 0;
  Time deadline_;
  std::optional<Error> error_;
};

}  // namespace sharp::verbs
