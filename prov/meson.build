prov_includes = [include_directories('..'), public_includes]

prov_objects = static_library(
  'sharp-prov',
  'attributes.cpp',
  'av.cpp',
  'av_set.cpp',
  'cntr.cpp',
  'collective_endpoint.cpp',
  'cq.cpp',
  'domain.cpp',
  'endpoint.cpp',
  'endpoint_tables.cpp',
  'eq.cpp',
  'errors.cpp',
  'extension.cpp',
  'fabric.cpp',
  'info.cpp',
  'inner.cpp',
  'inner_endpoint.cpp',
  'mr.cpp',
  'multicast.cpp',
  'names.cpp',
  'point_to_point.cpp',
  'provider.cpp',
  'requests.cpp',
  'transfer_tables.cpp',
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

provider = shared_library(
  'sharp-fi',
  link_whole: prov_objects,
  dependencies: core_dep,
  # It is never unloaded, since UCX's memory hooks may point into it.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  install: true,
  install_dir: provider_dir,
)
provider_build_dir = meson.current_build_dir()
