#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "plan/expressions.hpp"
#include "plan/plan.hpp"

namespace sharp {

// Runs the plans of all ranks, given in rank order, on symbols instead of numbers, both out of
// place and in place. Returns the first flaw found, or nothing if it has shown that:
//  - every send meets a receive of the same blocks, and the other way round;
//  - no rank can block for ever, even if each send waits for its receiver;
//  - nothing touches blocks that a transfer is still writing, or writes those it is still reading;
//  - every block of every output has the right data, and a reduction counts each input once;
//  - in an allreduce, all ranks reach it by the same operations in the same order, and so get the
//    same bits. Each has then heard from all the others, so the same plans also make a barrier;
//  - in a scan, or if `is_in_order`, the operands of every result are in the order of their ranks;
//  - where parts have counts of their own, both ends of a message or a copy, and all operands of a
//    reduction, take their length from the same part. So all this holds for any counts, and a step
//    whose slice is empty is empty for its peer too. Where only two ranks know each count, a plan
//    that bundles may touch the caller's buffers only to copy to and from frames of a fixed size;
//  - a team's steps from `offload` to `collect` are an allreduce of their own, of just those
//  blocks,
//    that computes what an aggregator does. So they may run on any part of the blocks, or on
//    several parts in turn, and the bits are the same wherever the executor cuts: see Aggregation.
//
// Ranks block only on named peers, so what holds for one schedule holds for all.
std::optional<std::string> verify(Collective collective, Rank root, std::span<const Plan> plans,
                                  std::span<const Plan> plans_in_place, bool is_in_order = false);

// What the verified plans of an allreduce leave in each block, over one input for each rank. Two
// algorithms give the same bits where they have the same expression.
std::vector<Expressions::Id> evaluate_allreduce(std::span<const Plan> plans,
                                                Expressions& expressions);

}  // namespace sharp
