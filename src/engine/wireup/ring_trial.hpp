#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/wireup/exchange.hpp"
#include "engine/wireup/wireup_table.hpp"
#include "lane/trial.hpp"
#include "topo/shape.hpp"

namespace sharp {

// Runs a lane's Trial in a join: three steps with the neighbours in a ring, and one pass that
// gathers the reports. The ring visits the first member of each host, then the second of each, and
// so on. So a member has two neighbours however large the group is, on other hosts where it can.
class RingTrial : NonMovable {
 public:
  RingTrial(std::unique_ptr<Trial> trial, const Shape& shape, Rank rank, Exchange& exchange);

  // Whether all the reports are here. Throws what Exchange::step throws, and can then go on.
  bool advance();
  // Throws what Trial::conclude throws.
  void conclude(const WireupTable& table, LaneKind lane);

 private:
  enum class Stage : std::uint8_t { description, offer, answer, data, reports };

  void begin_step(Stage stage, Bytes message);

  std::unique_ptr<Trial> trial_;
  Exchange* exchange_;
  std::vector<Rank> ring_;
  std::size_t own_ = 0;
  Stage stage_ = Stage::description;
  Bytes outgoing_;
  std::vector<std::byte> incoming_;
};

}  // namespace sharp
