# In a folder of their own, which only the tests that want them add to FI_PROVIDER_PATH.
mock_objects = static_library(
  'sharp-mock-provider',
  'mock_provider.cpp',
  cpp_args: test_args,
  include_directories: [test_includes, prov_includes],
  dependencies: libfabric,
  override_options: ['b_lto=false', 'optimization=0'],
)
mock_providers = []
foreach name : ['efa', 'cxi', 'opx', 'psm3']
  mock_providers += shared_library(
    'mock-@0@-fi'.format(name),
    link_whole: mock_objects,
    dependencies: [libfabric, dependency('dl')],
    override_options: ['b_lto=false'],
  )
endforeach
with_mocks = {'FI_PROVIDER_PATH': provider_build_dir + ':' + meson.current_build_dir()}
