#pragma once

#include "base/bytes.hpp"

namespace sharp::test {

// Plays the input against an aggregator in this thread, or against a Reducer alone. It throws if a
// result is wrong, if a job that keeps to the protocol is disturbed, or if anything is not freed.
void fuzz_aggregator(Bytes input);

}  // namespace sharp::test
