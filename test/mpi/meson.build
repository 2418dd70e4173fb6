# Each program is built once for an ABI, and runs on every library that has it.
mpi_tests = {}
foreach abi, mpi : mpis
  mpi_tests += {abi: executable(
    'mpi-tests-' + abi,
    'arguments.cpp',
    'differential.cpp',
    'faults.cpp',
    'footprint.cpp',
    'lifetimes.cpp',
    'main.cpp',
    'fast_calls.cpp',
    'twins.cpp',
    dependencies: [mpi, threads, dependency('dl')],
    override_options: ['b_lto=false', 'optimization=0', 'unity=on'],
  )}
endforeach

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
  foreach suffix, script : {'': 'interposer_test.sh', ' differential': 'differential_test.sh', ' network': 'network_test.sh'}
    test(
      name + suffix,
      files(script),
      args: mpi_tests[abi].full_path(),
      env: mpi_env + {'SHARP_TEST_MPI': name, 'SHARP_TEST_MPI_PREFIX': prefix},
      depends: [provider, run_tool, trace_tool, interposers[abi], mpi_tests[abi]],
      kwargs: common,
    )
  endforeach
endforeach

if mpis.keys().length() == 2
  common += {'env': mpi_env + {'SHARP_TEST_MPI': 'openmpi-4'}}
  used = [mpi_tests['openmpi'], interposers['openmpi'], interposers['mpich'], mpi_benches['openmpi']]
  paths = []
  foreach target : used
    paths += target.full_path()
  endforeach
  common += {'depends': used + [provider, run_tool, trace_tool]}
  test('decisions', files('decisions_test.sh'), args: [paths, meson.project_build_root()], kwargs: common)
  # The count is that of an optimised build, and is taken with x86's trap flag.
  if get_option('b_lto') and get_option('optimization') == '3' and host_machine.cpu_family() == 'x86_64'
    test('instructions', files('instructions_test.sh'), args: paths[0], kwargs: common)
  endif
  # A sanitizer takes terabytes of address space, and does not run under valgrind.
  if get_option('b_sanitize') == 'none'
    test('as a guest', files('guest_test.sh'), args: [paths[0], paths[1]], kwargs: common)
  endif
  if run_command('id', '-u', check: true).stdout().strip() == '0'
    test('between hosts', files('hosts_test.sh'), kwargs: common + {'env': mpi_env + {'SHARP_TEST_MPI': 'mpich-4'}})
  endif
  test('programs', files('programs_test.sh'), kwargs: common)
endif
