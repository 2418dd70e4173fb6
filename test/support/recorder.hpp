#pragma once

#include <sharp/ext.h>

#include <string>
#include <vector>

namespace sharp::test {

// A subscriber that keeps every record as it ends. It must outlive what it listens to.
struct Recorder {
  struct Entry : sharp_trace_record {
    std::string words;
  };

  static void listen(const sharp_trace_record* record, const char* text, void* context) {
    auto& self = *static_cast<Recorder*>(context);
    if (record->status == SHARP_UCS_INPROGRESS) {
      ++self.begun;
    } else {
      self.ended.push_back({*record, text});
    }
  }

  std::vector<Entry> of(sharp_trace_type type) const {
    std::vector<Entry> found;
    for (const Entry& entry : ended) {
      if (entry.type == type) found.push_back(entry);
    }
    return found;
  }

  std::size_t begun = 0;
  std::vector<Entry> ended;
};

}  // namespace sharp::test
