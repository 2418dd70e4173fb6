aggregator_fuzzer_dep = declare_dependency(
  link_with: [
    static_library(
      'sharp-aggregator-fuzzer',
      'fuzzer.cpp',
      'scripted_host.cpp',
      cpp_args: test_args,
      include_directories: test_includes,
      dependencies: aggregator_dep,
      override_options: ['b_lto=false', 'optimization=0'],
    ),
    reference,
  ],
  include_directories: test_includes,
  dependencies: aggregator_dep,
)
if cpp.get_id() == 'clang'
  executable('aggregator-fuzzer', 'fuzzer_entry.cpp', dependencies: aggregator_fuzzer_dep, link_args: '-fsanitize=fuzzer', build_by_default: false)
endif

# They become part of unit-tests.
aggregator_tests_dep = declare_dependency(
  link_whole: static_library(
    'sharp-aggregator-tests',
    'daemon_test.cpp',
    'limits_test.cpp',
    'parts_test.cpp',
    'process_test.cpp',
    cpp_args: test_args + ['-DSHARP_AGGREGATOR_TOOL="@0@"'.format(aggregator_tool.full_path())],
    dependencies: [aggregator_fuzzer_dep, catch2, json],
    override_options: ['b_lto=false', 'optimization=0'],
  ),
  dependencies: aggregator_fuzzer_dep,
)
