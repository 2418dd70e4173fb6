# One source, built for each ABI whose headers are here.
mpis = {}
interposers = {}
mpi_benches = {}
# The bindings take their arguments as machine words, so their types differ from those in mpi.h on purpose.
interposer_args = ['-DFMT_HEADER_ONLY', '-fno-semantic-interposition'] + cpp.get_supported_arguments('-fno-sanitize=function')
foreach abi, package : {'openmpi': 'ompi-c', 'mpich': 'mpich'}
  mpi = dependency(package, required: get_option(abi), include_type: 'system')
  if mpi.found()
    mpis += {abi: declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])}
  endif
endforeach
abis = mpis
# No library has a pkg-config file for the standard ABI, and only its header is needed.
standard_args = get_option('mpi_abi_include') == '' ? [] : ['-idirafter', get_option('mpi_abi_include')]
if cpp.has_header('mpi_abi.h', args: standard_args, dependencies: mpis.get('mpich', []), required: standard_args != [])
  abis += {'standard': declare_dependency(compile_args: standard_args, dependencies: mpis.get('mpich', []))}
endif

foreach abi, mpi : abis
  # It is preloaded, so whatever it linked would displace the copy that the program or its MPI was
  # built for. It therefore needs only the C library.
  headers = []
  foreach each : [mpi, libfabric, fmt]
    headers += each.partial_dependency(compile_args: true, includes: true)
  endforeach
  interposers += {abi: shared_library(
    'sharp-mpi-' + abi,
    'awaited.cpp',
    'blocking.cpp',
    'buffer_vote.cpp',
    'c_bindings.cpp',
    'calls.cpp',
    'communicators.cpp',
    'constructor_bindings.cpp',
    'cuda_memory.cpp',
    'datatype.cpp',
    'endpoint.cpp',
    'forwarding.cpp',
    'functions.cpp',
    'gpu_drivers.cpp',
    'host_memory.cpp',
    'interposer.cpp',
    'job_ranks.cpp',
    'library.cpp',
    'lifetimes.cpp',
    'local_channel.cpp',
    'memory.cpp',
    'nonblocking.cpp',
    'offload.cpp',
    'operand.cpp',
    'persistent.cpp',
    'prepared_call.cpp',
    'private_communicator.cpp',
    'progress.cpp',
    'progress_hook.cpp',
    'recorded_bindings.cpp',
    'recording.cpp',
    'reductions.cpp',
    'report.cpp',
    'request_times.cpp',
    'settings.cpp',
    'subgroups.cpp',
    'transport.cpp',
    'type_map.cpp',
    'user_op.cpp',
    'wireup.cpp',
    abi == 'standard' ? [] : 'fortran_bindings.cpp',
    '../client/late_libfabric.cpp',
    '../base/launcher.cpp',
    client_base_sources,
    client_sources,
    cpp_args: strict_warnings + client_args + interposer_args + [
      '-DSHARP_MPI_ABI="@0@"'.format(abi),
      '-DSHARP_MPI_HAS_STANDARD_ABI=@0@'.format((abi == 'standard').to_int()),
    ],
    gnu_symbol_visibility: 'inlineshidden',
    include_directories: core_includes,
    dependencies: [headers, threads, dependency('dl')],
    link_args: [
      '-static-libstdc++',
      '-static-libgcc',
      '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    ],
    link_depends: 'exports.map',
    # As one file, which inlines as much and compiles the headers once.
    override_options: ['b_lto=false', 'unity=on', 'unity_size=64'],
    install: true,
  )}
endforeach

foreach abi, mpi : mpis
  mpi_benches += {abi: executable(
    'sharp-mpi-bench-' + abi,
    '../tools/mpi_bench/cases.cpp',
    '../tools/mpi_bench/floor.cpp',
    '../tools/mpi_bench/main.cpp',
    '../tools/mpi_bench/options.cpp',
    '../tools/mpi_bench/sides.cpp',
    '../base/parse.cpp',
    cpp_args: strict_warnings,
    include_directories: core_includes,
    dependencies: [mpi, fmt, dependency('dl')],
    override_options: ['b_lto=false', 'unity=on'],
    install: true,
  )}
endforeach
