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
  'endpoint/findings.cpp',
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
  'endpoint/owner_endpoint.cpp',
  'owner/api.cpp',
  'owner/multihomed_liveness.cpp',
  'owner/transport_endpoint.cpp',
  'owner/transport_lane.cpp',
  'endpoint/point_to_point.cpp',
  'objects/poll_set.cpp',
  'wait/poller.cpp',
  'wait/progress_thread.cpp',
  'provider.cpp',
  'coll/posting.cpp',
  'coll/requests.cpp',
  'inner/entry_choice.cpp',
  'inner/providers.cpp',
  'inner/verbs_closing.cpp',
  'inner/verbs_under_rxm.cpp',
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

own_throw = static_library('sharp-throw', 'library/throw.cpp', cpp_args: strict_warnings, override_options: ['b_lto=false'])
is_instrumented = get_option('b_sanitize') != 'none'
exports = '-Wl,--version-script=' + meson.current_source_dir() / 'library'

engine_sources = ['library/imports.cpp']
if highway.version().version_compare('<1.1') and cpp.compiles('int f() { return __builtin_cpu_supports("x86-64-v4"); }', name: 'x86-64 levels')
  engine_sources += 'library/instruction_sets.cpp'
endif

# imports.cpp defines all that it uses of libfabric, so --as-needed leaves that out.
engine_library = shared_library(
  'sharp-engine',
  engine_sources,
  cpp_args: strict_warnings,
  include_directories: prov_includes,
  link_whole: [prov_objects, is_instrumented ? [] : own_throw],
  dependencies: core_dep,
  # It is never unloaded, since the memory monitor's threads and hooks run its code.
  link_args: [exports / 'engine.map', '-Wl,-z,nodelete'] + (is_instrumented ? [] : ['-Wl,--wrap=__cxa_throw']),
  link_depends: 'library/engine.map',
  override_options: ['b_asneeded=true'],
  install: true,
)

shim = {
  'include_directories': prov_includes,
  'link_with': engine_library,
  'dependencies': libfabric,
  # The engine keeps pointers into it, and into libfabric.
  'link_args': [exports / 'shim.map', '-Wl,-z,nodelete'],
  'link_depends': 'library/shim.map',
  'override_options': ['b_lto=false'],
  'install': true,
  'install_dir': provider_dir,
  'install_rpath': '$ORIGIN/..',
}
provider = shared_library('sharp-fi', 'library/shim.cpp', cpp_args: strict_warnings + ['-DSHARP_OFFLOAD=false'], kwargs: shim)
offload_provider = shared_library('off_sharp-fi', 'library/shim.cpp', cpp_args: strict_warnings + ['-DSHARP_OFFLOAD=true'], kwargs: shim)
provider_build_dir = meson.current_build_dir()
