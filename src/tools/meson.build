# The benchmark's checked collectives and its measure of memory, which the tests use too.
exercise_dep = declare_dependency(
  link_with: static_library(
    'sharp-exercise',
    'bench/exercise.cpp',
    'bench/footprint.cpp',
    cpp_args: strict_warnings,
    dependencies: client_dep,
    override_options: ['b_lto=false'],
  ),
  dependencies: client_dep,
)

# It starts every rank, so it links no more than it must.
run_tool = executable(
  'sharp-run',
  '../client/find_provider.cpp',
  'run/main.cpp',
  'run/watcher.cpp',
  '../base/launcher.cpp',
  '../base/parse.cpp',
  '../base/socket_address.cpp',
  cpp_args: strict_warnings + client_args,
  include_directories: core_includes,
  dependencies: [fmt, dependency('dl')],
  override_options: ['b_lto=false', 'optimization=1'],
  install: true,
)

cli11 = dependency('CLI11', required: get_option('tools'), include_type: 'system')
json = dependency('nlohmann_json', required: get_option('tools'), include_type: 'system')
libdw = dependency('libdw', required: get_option('tools'), include_type: 'system')
have_tools = cli11.found() and json.found() and libdw.found()
if not have_tools
  subdir_done()
endif

# Their libraries are slow to optimise, so only a release does, and lightly.
tool_options = ['b_lto=false', is_release ? 'optimization=1' : 'optimization=0']

bench = executable(
  'sharp-bench',
  '../base/platform.cpp',
  'bench/contender.cpp',
  'bench/doctor/cross_memory.cpp',
  'bench/doctor/doctor.cpp',
  'bench/doctor/json.cpp',
  'bench/doctor/ping_pong.cpp',
  'bench/doctor/probe.cpp',
  'bench/doctor/schedule.cpp',
  'bench/doctor/survey.cpp',
  'bench/doctor/text.cpp',
  'bench/doctor/verdict.cpp',
  'bench/doctor/warnings.cpp',
  'bench/launcher.cpp',
  'bench/main.cpp',
  'bench/measurement.cpp',
  'bench/options.cpp',
  'bench/report.cpp',
  'bench/resources.cpp',
  'bench/tuning.cpp',
  'bench/workload.cpp',
  cpp_args: strict_warnings,
  include_directories: core_includes,
  dependencies: [exercise_dep, cli11, json],
  override_options: tool_options,
  install: true,
)

subdir('trace')
trace_tool = executable(
  'sharp-trace',
  'trace/main.cpp',
  cpp_args: strict_warnings,
  dependencies: [reader_dep, cli11],
  override_options: ['b_lto=false', 'optimization=0'],
  install: true,
)

subdir('aggregator')
aggregator_tool = executable(
  'sharp-aggregator',
  'aggregator/main.cpp',
  'aggregator/options.cpp',
  cpp_args: strict_warnings,
  dependencies: [aggregator_dep, cli11],
  override_options: ['b_lto=false', 'optimization=0'],
  install: true,
)
