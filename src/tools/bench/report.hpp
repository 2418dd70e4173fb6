#pragma once

#include <span>
#include <string>

#include "measurement.hpp"
#include "options.hpp"
#include "resources.hpp"

namespace sharp::bench {

// That of the library in use, such as "1.22".
std::string libfabric_version();

// The table appears row by row, as the sizes are measured.
void print_table_head(const Options& options);
void print_table_row(const Options& options, const Row& row);
void print_table_foot(const Options& options);

void print_json(const Options& options, std::span<const Row> rows);

// These print text or JSON, on rank 0 only.
void print_startup(const Options& options, const Startup& startup);
void print_resources(const Options& options, const Resources& resources);
void print_tuning(const Options& options, const std::string& rules);

}  // namespace sharp::bench
