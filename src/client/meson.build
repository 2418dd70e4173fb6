# The client sees only libfabric's public API, include/sharp and src/base.
up_from_bin = ''
foreach part : get_option('bindir').split('/')
  up_from_bin += '../'
endforeach
client_args = ['-DSHARP_LIB_FROM_BIN="@0@"'.format(up_from_bin / get_option('libdir'))]
client_sources = files('client.cpp', 'find_provider.cpp', 'owner.cpp')

client_dep = declare_dependency(
  link_with: static_library(
    'sharp-client',
    client_sources,
    'rendezvous.cpp',
    'socket.cpp',
    cpp_args: strict_warnings + client_args,
    include_directories: core_includes,
    dependencies: [libfabric, fmt, dependency('dl')],
    override_options: ['b_lto=false'],
  ),
  compile_args: client_args,
  include_directories: core_includes,
  dependencies: [libfabric, fmt],
)
