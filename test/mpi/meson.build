mpi_test_sources = files(
  'arguments.cpp',
  'calls.cpp',
  'datatypes.cpp',
  'differential.cpp',
  'fast_calls.cpp',
  'faults.cpp',
  'footprint.cpp',
  'gpu_buffers.cpp',
  'layout_twins.cpp',
  'lifetimes.cpp',
  'main.cpp',
  'mismatches.cpp',
  'reduction_twins.cpp',
  'requests.cpp',
  'trial.cpp',
)

# What cuda_driver.hpp needs. The program for a real GPU must run where {fmt} is not installed.
cuda_loader = declare_dependency(
  compile_args: '-DFMT_HEADER_ONLY',
  dependencies: [fmt.partial_dependency(compile_args: true, includes: true), dependency('dl')],
)

# Each program is built once for an ABI, and runs on every library that has it.
mpi_tests = {}
foreach abi, mpi : mpis
  mpi_tests += {abi: executable(
    'mpi-tests-' + abi,
    mpi_test_sources,
    include_directories: core_includes,
    dependencies: [mpi, threads, cuda_loader],
    override_options: ['b_lto=false', 'optimization=0', 'unity=on'],
  )}
endforeach

# Its file has another name than the driver's, so that no library finds it by accident.
cuda_stand_in = shared_module(
  'cuda-stand-in',
  'cuda_stand_in.cpp',
  include_directories: core_includes,
  link_args: '-Wl,-soname,libcuda.so.1',
  dependencies: [threads, cuda_loader],
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_lto=false', 'optimization=0', 'b_sanitize=none'],
)
if cpp.has_header('cuda.h', args: cuda_headers)
  static_library(
    'cuda-declarations',
    'cuda_declarations.cpp',
    cpp_args: cuda_headers,
    dependencies: cuda_loader,
    include_directories: core_includes,
    override_options: ['b_lto=false', 'optimization=0'],
  )
endif
gpu_programs = {}
if 'openmpi' in mpis
  gpu_programs += {'openmpi': executable(
    'gpu-mpi-buffers',
    '../gpu/mpi_buffers.cpp',
    include_directories: test_includes,
    dependencies: [mpis['openmpi'], cuda_loader],
    override_options: ['b_lto=false', 'optimization=0'],
  )}
endif

libraries = {'openmpi-4': '', 'mpich-4': ''}
foreach other : get_option('test_mpis')
  libraries += {other.split('=')[0]: other.split('=')[1]}
endforeach

mpi_env = {'FI_SHARP_IFACE': 'lo', 'SHARP_RUN': run_tool.full_path(), 'SHARP_TRACE': trace_tool.full_path(), 'SHARP_PROVIDERS': provider_build_dir}
common = {'suite': 'mpi', 'timeout': 600, 'is_parallel': false}
foreach name, prefix : libraries
  abi = name.startswith('openmpi') ? 'openmpi' : 'mpich'
  if abi not in mpis
    continue
  endif
  foreach suffix, script : {'': 'interposer_test.sh', ' differential': 'differential_test.sh', ' network': 'network_test.sh', ' trace': 'trace_test.sh'}
    test(
      name + suffix,
      files(script),
      args: [mpi_tests[abi].full_path(), mpi_benches[abi].full_path()],
      env: mpi_env + {'SHARP_TEST_MPI': name, 'SHARP_TEST_MPI_PREFIX': prefix},
      depends: [provider, run_tool, trace_tool, interposers[abi], mpi_benches[abi], mpi_tests[abi]],
      kwargs: common,
    )
  endforeach
  test(
    name + ' GPU buffers',
    files('gpu_test.sh'),
    args: [mpi_tests[abi].full_path(), cuda_stand_in.full_path(), abi in gpu_programs ? gpu_programs[abi].full_path() : []],
    env: mpi_env + {'SHARP_TEST_MPI': name, 'SHARP_TEST_MPI_PREFIX': prefix},
    depends: [provider, run_tool, trace_tool, interposers[abi], mpi_tests[abi], cuda_stand_in, gpu_programs.get(abi, [])],
    kwargs: common,
  )
endforeach

# MPICH 5 has the header of the standard ABI. Intel MPI has only the library.
if 'mpich-5' in libraries and 'standard' in interposers
  standard_tests = executable(
    'mpi-tests-standard',
    mpi_test_sources,
    cpp_args: ['-DMPI_ABI', '-isystem', libraries['mpich-5'] / 'include'],
    link_args: [libraries['mpich-5'] / 'lib/libmpi_abi.so', '-Wl,--allow-shlib-undefined'],
    include_directories: core_includes,
    dependencies: [threads, cuda_loader],
    override_options: ['b_lto=false', 'optimization=0', 'unity=on'],
  )
  foreach name : ['mpich-5', 'impi']
    if name in libraries
      test(
        name + ' standard ABI',
        files('standard_abi_test.sh'),
        args: standard_tests.full_path(),
        env: mpi_env + {'SHARP_TEST_MPI': name, 'SHARP_TEST_MPI_PREFIX': libraries[name]},
        depends: [provider, run_tool, trace_tool, interposers['standard'], interposers['mpich'], standard_tests],
        kwargs: common,
      )
    endif
  endforeach
endif

if 'openmpi' in mpis and 'mpich' in mpis
  common += {'env': mpi_env + {'SHARP_TEST_MPI': 'openmpi-4'}}
  used = [mpi_tests['openmpi'], interposers['openmpi'], interposers['mpich'], mpi_benches['openmpi']]
  paths = []
  foreach target : used
    paths += target.full_path()
  endforeach
  common += {'depends': used + [provider, run_tool, trace_tool, cuda_stand_in]}
  test('decisions', files('decisions_test.sh'), args: [paths, meson.project_build_root()], kwargs: common)
  # The count is that of an optimised build, and is taken with x86's trap flag.
  if get_option('b_lto') and get_option('optimization') == '3' and host_machine.cpu_family() == 'x86_64'
    test('instructions', files('instructions_test.sh'), args: [paths[0], cuda_stand_in.full_path()], kwargs: common)
  endif
  # A sanitizer takes terabytes of address space, and does not run under valgrind.
  if get_option('b_sanitize') == 'none'
    test('as a guest', files('guest_test.sh'), args: [paths[0], paths[1]], kwargs: common)
  endif
  if run_command('id', '-u', check: true).stdout().strip() == '0'
    test('between hosts', files('hosts_test.sh'), kwargs: common + {'env': mpi_env + {'SHARP_TEST_MPI': 'mpich-4'}})
  endif
  test('aggregators in the report', files('aggregators_test.sh'), args: aggregator_tool, kwargs: common)
  test('programs', files('programs_test.sh'), kwargs: common)
endif
