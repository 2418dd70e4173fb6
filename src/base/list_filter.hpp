#pragma once

#include <algorithm>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace sharp {

// A setting of the form [^]ITEM,... It lists what to use, or after `^` what to leave out. `Item` is
// made from the text between two commas.
template <class Item>
class ListFilter {
 public:
  ListFilter(std::string_view items, bool excludes) : excludes_(excludes) {
    std::istringstream list{std::string(items)};
    for (std::string item; std::getline(list, item, ',');) {
      if (!item.empty()) items_.emplace_back(item);
    }
  }

  // Whether it says what to use, rather than what to leave out or nothing.
  bool names_its_choice() const { return !excludes_ && !items_.empty(); }

  // A list without items stands for everything.
  bool admits(auto matches) const {
    return (items_.empty() || std::ranges::any_of(items_, matches)) != excludes_;
  }

 private:
  bool excludes_;
  std::vector<Item> items_;
};

}  // namespace sharp
