prov_includes = [include_directories('..'), public_includes]

prov_objects = static_library(
  'sharp-prov',
  'endpoint/access_tables.cpp',
  'attributes.cpp',
  'objects/av.cpp',
  'objects/av_set.cpp',
  'objects/cntr.cpp',
  'coll/collective_endpoint.cpp',
  'objects/cq.cpp',
  'objects/domain.cpp',
  'endpoint/endpoint.cpp',
  'endpoint/endpoint_tables.cpp',
  'objects/eq.cpp',
  'errors.cpp',
  'endpoint/extension.cpp',
  'objects/fabric.cpp',
  'info.cpp',
  'inner/inner.cpp',
  'inner/inner_endpoint.cpp',
  'inner/inner_sockets.cpp',
  'log.cpp',
  'inner/memory_monitor.cpp',
  'objects/mr.cpp',
  'coll/multicast.cpp',
  'names.cpp',
  'offload/address_exchange.cpp',
  'offload/objects.cpp',
  'offload/info.cpp',
  'offload/own_endpoint.cpp',
  'offload/peer_endpoint.cpp',
  'offload/rxm.cpp',
  'offload/rxm_endpoint.cpp',
  'endpoint/point_to_point.cpp',
  'objects/poll_set.cpp',
  'wait/poller.cpp',
  'wait/progress_thread.cpp',
  'provider.cpp',
  'coll/posting.cpp',
  'coll/requests.cpp',
  'inner/rxm_cq_limit.cpp',
  'endpoint/transfer_tables.cpp',
  'wait/wait_fd.cpp',
  'wait/wait_object.cpp',
  'wait/wait_set.cpp',
  cpp_args: strict_warnings,
  include_directories: prov_includes,
  dependencies: core_dep,
  gnu_symbol_visibility: 'inlineshidden',
)

prov_dep = declare_dependency(
  link_with: prov_objects,
  include_directories: prov_includes,
  dependencies: core_dep,
)

exports = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']

own_throw = static_library('sharp-throw', 'throw.cpp', cpp_args: strict_warnings, override_options: ['b_lto=false'])
is_instrumented = get_option('b_sanitize') != 'none'

provider = shared_library(
  'sharp-fi',
  link_whole: [prov_objects, is_instrumented ? [] : own_throw],
  dependencies: core_dep,
  # It is never unloaded, since UCX's memory hooks may point into it.
  link_args: exports + ['-Wl,-z,nodelete'] + (is_instrumented ? [] : ['-Wl,--wrap=__cxa_throw']),
  link_depends: 'exports.map',
  install: true,
  install_dir: provider_dir,
)

offload_provider = shared_library(
  'off_sharp-fi',
  'offload/shim.cpp',
  cpp_args: strict_warnings,
  include_directories: prov_includes,
  dependencies: [libfabric.partial_dependency(compile_args: true, includes: true), dependency('dl')],
  link_args: exports,
  link_depends: 'exports.map',
  install: true,
  install_dir: provider_dir,
)
provider_build_dir = meson.current_build_dir()
