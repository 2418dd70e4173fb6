# The client sees only libfabric's public API, include/sharp and src/base.
up_from_bin = ''
foreach part : get_option('bindir').split('/')
  up_from_bin += '../'
endforeach
client_args = ['-DSHARP_LIB_FROM_BIN="@0@"'.format(up_from_bin / get_option('libdir'))]
client_sources = files('client.cpp', 'entry_preference.cpp', 'find_provider.cpp', 'owner.cpp')

client_dep = declare_dependency(
  link_with: static_library(
    'sharp-client-objects',
    client_sources,
    'rendezvous.cpp',
    'socket.cpp',
    cpp_args: strict_warnings + client_args,
    include_directories: core_includes,
    link_with: client_base,
    dependencies: [libfabric, fmt, dependency('dl')],
    override_options: ['b_lto=false'],
  ),
  compile_args: client_args,
  include_directories: core_includes,
  dependencies: [libfabric, fmt],
)

client_library = shared_library(
  'sharp-client',
  'api/api.cpp',
  'api/communicator.cpp',
  'api/worker.cpp',
  'client.cpp',
  'entry_preference.cpp',
  'find_provider.cpp',
  'late_libfabric.cpp',
  '../base/launcher.cpp',
  client_base_sources,
  cpp_args: strict_warnings + client_args,
  include_directories: core_includes,
  dependencies: [libfabric.partial_dependency(compile_args: true, includes: true), fmt, threads, dependency('dl')],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'api/exports.map',
  link_depends: 'api/exports.map',
  override_options: ['b_lto=false', 'unity=on'],
  install: true,
)
