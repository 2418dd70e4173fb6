project(
  'sharp',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=3',
    'libdir=lib',
    # The fast path crosses every layer, and should be optimised as one.
    'b_lto=true',
    # Most of the time to compile a file goes to its headers.
    'unity=on',
    'unity_size=20',
  ],
)

cpp = meson.get_compiler('cpp')
version = meson.project_version().split('.')

add_project_arguments(
  '-DSHARP_VERSION_MAJOR=' + version[0],
  '-DSHARP_VERSION_MINOR=' + version[1],
  # Fused multiply-add would make a product's bits depend on the instruction set.
  '-ffp-contract=off',
  # Loading two fields at once, just after they were stored apart, stalls the fast path.
  '-fno-tree-slp-vectorize',
  # Each instruction set takes its time to compile, and no cluster is left that has only this one.
  '-DHWY_DISABLED_TARGETS=HWY_SSSE3',
  language: 'cpp',
)

strict_warnings = cpp.get_supported_arguments(
  '-Wconversion',
  '-Wsign-conversion',
  '-Wshadow',
  '-Wold-style-cast',
  '-Wcast-qual',
  '-Wformat=2',
  '-Wimplicit-fallthrough',
  '-Woverloaded-virtual',
)

libfabric = dependency('libfabric', version: '>=1.17', include_type: 'system')
fmt = dependency('fmt', version: '>=9', include_type: 'system')
highway = dependency('libhwy', version: '>=1.0', include_type: 'system')
threads = dependency('threads')

# These are loaded at run time, so only their headers are used.
libcrypto = dependency('libcrypto', version: '>=3.0', include_type: 'system')
hwloc = dependency('hwloc', version: '>=2.1', include_type: 'system')
verbs = dependency('libibverbs', required: get_option('verbs'), include_type: 'system')
ucx = dependency('ucx', version: '>=1.13', required: get_option('ucx'), include_type: 'system')
add_project_arguments(
  '-DSHARP_HAVE_VERBS=@0@'.format(verbs.found().to_int()),
  '-DSHARP_HAVE_UCX=@0@'.format(ucx.found().to_int()),
  '-DSHARP_IS_SANITIZED=@0@'.format((get_option('b_sanitize') != 'none').to_int()),
  language: 'cpp',
)

# GCC finds an overflow that is not there in {fmt} 9, once inlining has made it forget that the
# code came from a system header.
if cpp.get_id() == 'gcc' and fmt.version().version_compare('<10')
  add_project_arguments('-Wno-stringop-overflow', language: 'cpp')
  add_project_link_arguments('-Wno-stringop-overflow', language: 'cpp')
endif

is_release = get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
public_includes = include_directories('include')
provider_dir = get_option('libdir') / 'libfabric'

subdir('src')
subdir('prov')
subdir('src/client')
subdir('src/tools')
subdir('src/mpi')
subdir('src/nccl')
subdir('python')
subdir('examples')
subdir('docs')
if have_tools
  subdir('fabtests')
endif
subdir('test')

install_headers('include/sharp/ext.h', 'include/sharp/owner.h', 'include/sharp/trace.h', subdir: 'sharp')

# A program links only libfabric, which loads the provider from providerdir.
import('pkgconfig').generate(
  name: 'sharp',
  description: 'Extensions of the sharp provider for libfabric',
  requires: 'libfabric >= 1.17',
  variables: {'providerdir': '${prefix}' / provider_dir},
)

summary({'verbs': verbs.found(), 'ucx': ucx.found(), 'openmpi': 'openmpi' in mpis, 'mpich': 'mpich' in mpis, 'standard MPI ABI': 'standard' in interposers, 'nccl': have_nccl, 'tools': have_tools, 'man': pandoc.found(), 'tests': have_tests}, bool_yn: true, section: 'Optional parts')
