# The tools see only libfabric's public API and include/sharp. The tests share their client.
up_from_bin = ''
foreach part : get_option('bindir').split('/')
  up_from_bin += '../'
endforeach
client_args = ['-DSHARP_LIB_FROM_BIN="@0@"'.format(up_from_bin / get_option('libdir'))]
client_includes = [public_includes, include_directories('.')]
client_sources = files('client.cpp', 'find_provider.cpp', 'own_provider.cpp')

client_dep = declare_dependency(
  link_with: static_library(
    'sharp-client',
    client_sources,
    'exercise.cpp',
    'footprint.cpp',
    'rendezvous.cpp',
    'socket.cpp',
    cpp_args: strict_warnings + client_args,
    include_directories: client_includes,
    dependencies: [libfabric, fmt, dependency('dl')],
    override_options: ['b_lto=false'],
  ),
  compile_args: client_args,
  include_directories: client_includes,
  dependencies: [libfabric, fmt],
)

# It starts every rank, so it links no more than it must.
run_tool = executable(
  'sharp-run',
  'find_provider.cpp',
  'run.cpp',
  'watcher.cpp',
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
  'bench/contender.cpp',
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
  dependencies: [client_dep, cli11, json],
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
