have_nccl = get_option('nccl').allowed()
if not have_nccl
  subdir_done()
endif

nccl_plugin = shared_library(
  'nccl-net-sharp',
  'accept_thread.cpp',
  'connection.cpp',
  'devices.cpp',
  'endpoint.cpp',
  'endpoints.cpp',
  'group.cpp',
  'hardware.cpp',
  'plugin.cpp',
  'set_up.cpp',
  cpp_args: strict_warnings,
  include_directories: core_includes,
  dependencies: [client_dep, threads],
  # NCCL unloads a plugin with its last communicator, and before version 11 gives no warning.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  override_options: ['b_lto=false', 'unity=on', 'unity_size=32'],
  install: true,
)
