add_languages('c', native: false)
example = executable(
  'subscriber',
  'subscriber.c',
  c_args: meson.get_compiler('c').get_supported_arguments(strict_warnings),
  include_directories: public_includes,
  dependencies: libfabric,
  override_options: ['b_lto=false'],
)
