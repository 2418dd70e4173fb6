reader_sources = files(
  'aggregator_findings.cpp',
  'clocks.cpp',
  'diagnosis.cpp',
  'evidence.cpp',
  'format.cpp',
  'job.cpp',
  'mpi_call.cpp',
  'pictures.cpp',
  'process.cpp',
  'rank_states.cpp',
  'ranks.cpp',
  'row.cpp',
  'runs.cpp',
  'source.cpp',
  'stragglers.cpp',
  'summary.cpp',
  'symbols.cpp',
  'tables.cpp',
  'time_split.cpp',
  'waits.cpp',
  'write_csv.cpp',
  'write_diagnosis.cpp',
  'write_perfetto.cpp',
  'write_report.cpp',
  'write_summary.cpp',
)

# It does not use libfabric, so traces can be read where that is absent.
reader_dependencies = [fmt, json, libdw]
reader_dep = declare_dependency(
  link_with: static_library(
    'sharp-reader',
    reader_sources,
    cpp_args: strict_warnings,
    include_directories: core_includes,
    dependencies: reader_dependencies,
    override_options: tool_options,
  ),
  include_directories: core_includes,
  dependencies: reader_dependencies,
)
