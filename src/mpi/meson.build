# One source, built for each ABI whose headers are here.
mpis = {}
interposers = {}
mpi_benches = {}
# The bindings take their arguments as machine words, so their types differ from those in mpi.h on purpose.
interposer_args = ['-DFMT_HEADER_ONLY', '-fno-semantic-interposition'] + cpp.get_supported_arguments('-fno-sanitize=function')
foreach abi, package : {'openmpi': 'ompi-c', 'mpich': 'mpich'}
  mpi = dependency(package, required: get_option(abi), include_type: 'system')
  if not mpi.found()
    continue
  endif
  mpi = declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])
  mpis += {abi: mpi}

  # It is preloaded, so whatever it linked would displace the copy that the program or its MPI was
  # built for. It therefore needs only the C library.
  headers = []
  foreach each : [mpi, libfabric, fmt]
    headers += each.partial_dependency(compile_args: true, includes: true)
  endforeach
  interposers += {abi: shared_library(
    'sharp-mpi-' + abi,
    'c_bindings.cpp',
    'communicators.cpp',
    'constructor_bindings.cpp',
    'endpoint.cpp',
    'fortran_bindings.cpp',
    'forwarding.cpp',
    'interposer.cpp',
    'late_libfabric.cpp',
    'library.cpp',
    'lifetimes.cpp',
    'memory.cpp',
    'offload.cpp',
    'operand.cpp',
    'outcome.cpp',
    'progress.cpp',
    'reductions.cpp',
    'settings.cpp',
    'subgroups.cpp',
    'wireup.cpp',
    '../base/launcher.cpp',
    '../base/parse.cpp',
    '../base/socket_address.cpp',
    client_sources,
    cpp_args: strict_warnings + client_args + interposer_args,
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
    override_options: ['b_lto=false', 'unity=on', 'unity_size=32'],
    install: true,
  )}

  mpi_benches += {abi: executable(
    'sharp-mpi-bench-' + abi,
    '../tools/mpi_bench/floor.cpp',
    '../tools/mpi_bench/main.cpp',
    '../tools/mpi_bench/options.cpp',
    '../base/parse.cpp',
    cpp_args: strict_warnings,
    include_directories: core_includes,
    dependencies: [mpi, fmt, dependency('dl')],
    override_options: ['b_lto=false', 'unity=on'],
    install: true,
  )}
endforeach
