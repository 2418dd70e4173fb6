#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/non_movable.hpp"

namespace sharp::trace {

// Resolves the stacks in a trace, from the files that they name. A file that has gone or has been
// rebuilt gives its name and an offset.
class Symbols : NonMovable {
 public:
  struct Resolved {
    // The application's, innermost first, each like "solve at solver.c:12". Inlined calls have
    // frames of their own.
    std::vector<std::string> frames;
    std::string call_site;  // The innermost few, on one line.
  };

  Symbols();
  ~Symbols();

  const Resolved& resolve(const std::string& stack);

 private:
  class Module;

  void add_frames(const std::string& line, std::vector<std::string>& frames);

  std::map<std::string, std::unique_ptr<Module>> modules_;  // By path.
  std::map<std::string, Resolved> stacks_;
};

}  // namespace sharp::trace
