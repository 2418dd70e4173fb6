#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>

#include "base/parse.hpp"
#include "commands.hpp"

namespace sharp::trace {
namespace {

struct Options {
  std::string folder;
  std::string run;
  std::string output;
  std::string format;
  bool json = false;
};

// 0 for what is neither "all" nor a positive number.
std::size_t run_named(const std::string& text) {
  std::size_t number = 0;
  if (text == "all") return Job::kAllRuns;
  return parse_number<std::size_t>(text, 1, SIZE_MAX, number) ? number : 0;
}

CLI::App* add_command(CLI::App& app, Options& options, const char* name, const char* description) {
  CLI::App* command = app.add_subcommand(name, description);
  command
      ->add_option("DIR", options.folder, "The folder that FI_SHARP_TRACE named, or one file in it")
      ->required();
  command
      ->add_option("-o,--output", options.output, "The file to write, in place of standard output")
      ->type_name("FILE");
  command
      ->add_option("--run", options.run,
                   "Which of the folder's runs, counting from 1; by default the latest")
      ->type_name("N|all")
      ->check([](const std::string& text) {
        return run_named(text) == 0 ? "it must be a number from 1, or all" : "";
      });
  return command;
}

void write(const std::string& command, const Options& options, Job& job, std::ostream& out) {
  if (command == "summary") {
    (options.json ? write_summary_json : write_summary)(job, out);
  } else if (command == "diagnose") {
    (options.json ? write_diagnosis_json : write_diagnosis)(job, out);
  } else if (command == "report") {
    write_report(job, out);
  } else {
    const bool is_csv =
        options.format.empty() ? options.output.ends_with(".csv") : options.format == "csv";
    (is_csv ? write_csv : write_perfetto)(job, out);
  }
}

void run(const std::string& command, const Options& options) {
  if (options.output.ends_with(SHARP_TRACE_SUFFIX)) {
    throw std::runtime_error(
        fmt::format("{} would overwrite a trace, or be taken for one", options.output));
  }
  Job job(options.folder, options.run.empty() ? Job::kLatestRun : run_named(options.run));
  for (const std::string& note : job.notes()) fmt::print(stderr, "sharp-trace: {}\n", note);

  const bool to_file = !options.output.empty() && options.output != "-";
  std::ofstream file;
  if (to_file) file.open(options.output);
  std::ostream& out = to_file ? file : std::cout;
  if (out) write(command, options, job, out);
  if (!out.flush()) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot write " + (to_file ? options.output : "the output"));
  }
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Explains the traces that a job leaves under FI_SHARP_TRACE=DIR.", "sharp-trace");
  app.require_subcommand(1);
  app.set_version_flag("--version",
                       fmt::format("sharp-trace {}.{}, which reads trace format {}",
                                   SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR, SHARP_TRACE_VERSION));
  Options options;
  add_command(app, options, "summary",
              "Say where the time and the bytes went, and who kept the others waiting")
      ->add_flag("--json", options.json, "Write JSON");
  add_command(app, options, "diagnose", "Say which ranks a hung or dead job was waiting for")
      ->add_flag("--json", options.json, "Write JSON");
  add_command(app, options, "export", "Write every record, as a timeline for Perfetto or as CSV")
      ->add_option("-f,--format", options.format,
                   "By default perfetto, unless the output ends in .csv")
      ->check(CLI::IsMember({"perfetto", "csv"}));
  add_command(app, options, "report", "Write a self-contained HTML page");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  run(app.get_subcommands().front()->get_name(), options);
  return 0;
}

}  // namespace
}  // namespace sharp::trace

int main(int argc, char** argv) {
  try {
    std::ios::sync_with_stdio(false);
    return sharp::trace::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "sharp-trace: %s\n", error.what()));
    return 1;
  }
}
