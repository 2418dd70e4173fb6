#pragma once

#include <ostream>

#include "job.hpp"

// What sharp-trace can write about a job. All throw std::runtime_error if a file fails them.
namespace sharp::trace {

void write_summary(const Job& job, std::ostream& out);
void write_summary_json(const Job& job, std::ostream& out);

// These watch a live job for a moment, to tell stuck from busy.
void write_diagnosis(Job& job, std::ostream& out);
void write_diagnosis_json(Job& job, std::ostream& out);
void write_report(Job& job, std::ostream& out);

void write_perfetto(const Job& job, std::ostream& out);
void write_csv(const Job& job, std::ostream& out);

}  // namespace sharp::trace
