#pragma once

#include <rdma/fi_collective.h>
#include <sharp/trace.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

// Traces written by the format's description alone, for what a real job cannot be made to give.
namespace sharp::test {

struct MadeUpProcess {
  static constexpr std::uint64_t kBoot = 1'000'000'000'000;

  // A member of one group. Each run has its own, and starts a minute after the last.
  MadeUpProcess(std::uint32_t rank, std::uint32_t size, std::uint64_t run = 1)
      : group{run * 0x1234567890abcdef, run, rank, size, SHARP_TRACE_NO_RANK, 0, 0} {
    std::memcpy(header.magic, SHARP_TRACE_MAGIC, sizeof header.magic);
    header.version = 1;
    header.header_size = sizeof header;
    header.record_size = sizeof(sharp_trace_record);
    header.pid = 100 + rank;
    header.launcher_rank = SHARP_TRACE_NO_RANK;
    header.started = header.exited = kBoot;
    header.started_wall = (1'700'000'000 + 60 * run) * 1'000'000'000;
    std::strcpy(header.host, "node");
    std::strcpy(header.program, "solver");
    add(SHARP_TRACE_ENDPOINT, 0, 0).as.endpoint.name = 1000 * run + rank;
    add(SHARP_TRACE_GROUP, 0, 0).as.group = group;
  }

  // Times are from the start.
  sharp_trace_record& add(sharp_trace_type type, std::uint64_t begin, std::uint64_t end) {
    header.exited = std::max(header.exited, kBoot + end);
    return records.emplace_back(sharp_trace_record{
        static_cast<std::uint8_t>(type), SHARP_UCS_OK, 0, 1, kBoot + begin, kBoot + end, {}});
  }

  std::uint16_t add_text(const std::string& text) {
    ++texts;
    for (std::size_t offset = 0; offset < text.size(); offset += sizeof(sharp_trace_text::part)) {
      sharp_trace_record& record = add(SHARP_TRACE_TEXT, 0, 0);
      record.text = texts;
      record.as.text = {
          static_cast<std::uint16_t>(offset), static_cast<std::uint16_t>(text.size()), {}};
      text.copy(record.as.text.part, sizeof record.as.text.part, offset);
    }
    return texts;
  }

  sharp_trace_record& add_allreduce(std::uint64_t begin, std::uint64_t end,
                                    std::uint64_t count = 1) {
    sharp_trace_record& record = add(SHARP_TRACE_COLLECTIVE, begin, end);
    record.as.collective = {group.group,
                            calls++,
                            count,
                            count * 8,
                            group.rank,
                            group.size,
                            SHARP_TRACE_NO_RANK,
                            SHARP_TRACE_NO_RANK,
                            0,
                            FI_ALLREDUCE,
                            FI_DOUBLE,
                            FI_SUM,
                            0};
    return record;
  }

  void add_send(std::uint64_t time, std::uint32_t to, std::uint32_t bytes) {
    add(SHARP_TRACE_TRANSFER, time, time + 100).as.transfer = {group.group,
                                                               calls - 1,
                                                               0,
                                                               0,
                                                               bytes,
                                                               0,
                                                               group.rank,
                                                               to,
                                                               FI_ALLREDUCE,
                                                               SHARP_LANE_SHM,
                                                               0,
                                                               0,
                                                               SHARP_DIRECTION_SEND};
  }

  // Pads the header and the records to the sizes that the header gives. Returns the path.
  std::string write(const std::string& folder) {
    header.records = records.size();
    std::string path =
        folder + "/" + std::to_string(group.members) + "-" + std::to_string(group.rank) + ".trace";
    std::ofstream file(path);
    const auto put = [&](const auto& part, std::size_t size) {
      file.write(reinterpret_cast<const char*>(&part), sizeof part)
          << std::string(size - sizeof part, 'x');
    };
    put(header, header.header_size);
    for (const sharp_trace_record& record : records) put(record, header.record_size);
    return path;
  }

  sharp_trace_group group;
  sharp_trace_header header{};
  std::vector<sharp_trace_record> records;
  std::uint64_t calls = 0;
  std::uint16_t texts = 0;
};

// Ten allreduces, 10 us apart, to each of which the last rank comes 3 us late. Each rank sends 8
// bytes a call to the next.
inline std::vector<MadeUpProcess> made_up_job(std::uint32_t size, std::uint64_t run = 1) {
  std::vector<MadeUpProcess> job;
  for (std::uint32_t rank = 0; rank < size; ++rank) {
    MadeUpProcess& process = job.emplace_back(rank, size, run);
    for (std::uint64_t time = 10000; time <= 100000; time += 10000) {
      process.add_allreduce(rank + 1 == size ? time + 3000 : time, time + 4000);
      process.add_send(time + 3000, (rank + 1) % size, 8);
    }
  }
  return job;
}

inline void write_all(std::vector<MadeUpProcess> job, const std::string& folder) {
  for (MadeUpProcess& process : job) process.write(folder);
}

}  // namespace sharp::test
