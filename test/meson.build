catch2 = dependency('catch2', required: get_option('tests'), include_type: 'system')
have_tests = catch2.found()
if not have_tests
  subdir_done()
endif

# What is tested is optimised; the tests themselves would only compile more slowly.
test_options = ['b_lto=false', get_option('b_sanitize') == 'none' ? 'optimization=1' : 'optimization=0']
test_args = ['-fno-sanitize=undefined']
# These go over every byte of the tests' buffers.
bulk_options = ['b_lto=false', 'optimization=2']
test_includes = [include_directories('.'), core_includes]

nvcc = find_program('nvcc', dirs: '/usr/local/cuda/bin', required: false)
cuda_headers = nvcc.found() ? ['-isystem', import('fs').parent(nvcc.full_path()) / '../include'] : []

reference = static_library(
  'sharp-test-support',
  'support/any_collective.cpp',
  'support/reference.cpp',
  cpp_args: '-fno-sanitize=all',
  include_directories: test_includes,
  dependencies: libfabric,
  override_options: bulk_options,
)
support_dep = declare_dependency(
  link_whole: static_library(
    'sharp-test-main',
    'support/main.cpp',
    include_directories: test_includes,
    dependencies: catch2,
    override_options: ['b_lto=false', 'optimization=0'],
  ),
  link_with: reference,
  include_directories: test_includes,
  dependencies: [catch2, exercise_dep, threads],
)

simulator_dep = declare_dependency(
  link_whole: static_library(
    'sharp-simulator',
    'sim/crossings.cpp',
    'sim/daemons.cpp',
    'sim/network.cpp',
    'sim/simulation.cpp',
    'sim/survey.cpp',
    'sim/wire_fuzzer.cpp',
    'support/scarcity.cpp',
    cpp_args: test_args,
    include_directories: test_includes,
    dependencies: [exercise_dep, prov_dep],
    override_options: test_options,
  ),
  include_directories: test_includes,
  dependencies: [exercise_dep, prov_dep],
)
executable('sharp-sim', 'sim/main.cpp', dependencies: simulator_dep, override_options: test_options, build_by_default: false)
if cpp.get_id() == 'clang'
  executable('wire-fuzzer', dependencies: simulator_dep, link_args: '-fsanitize=fuzzer', build_by_default: false)
endif

aggregator_tests_dep = []
if have_tools
  subdir('tools/aggregator')
endif

# Linked with the provider's own code.
unit_tests = executable(
  'unit-tests',
  'engine/exec/choices_test.cpp',
  'engine/exec/offload_test.cpp',
  'engine/fault/aggregator_faults_test.cpp',
  'engine/fault/disagreement_test.cpp',
  'engine/fault/faults_test.cpp',
  'engine/proto/strays_test.cpp',
  'support/cluster.cpp',
  'algo/algorithms_test.cpp',
  'algo/domains_test.cpp',
  'engine/exec/single_copy_test.cpp',
  'engine/wireup/locality_test.cpp',
  'lane/shm/slot_writer_test.cpp',
  'base/backoff_test.cpp',
  'aggregation/address_list_test.cpp',
  'aggregation/handshake_test.cpp',
  'aggregation/secret_test.cpp',
  'aggregation/socket_uplinks_test.cpp',
  'aggregation/tcp_connection_test.cpp',
  'engine/proto/channel_test.cpp',
  'prov/coll/collective_endpoint_test.cpp',
  'engine/added_lane_test.cpp',
  'engine/engine_test.cpp',
  'engine/exec/fast_path_test.cpp',
  'engine/wireup/wireup_table_test.cpp',
  'lane/shm/heap_test.cpp',
  'engine/wireup/join_test.cpp',
  'engine/wireup/subgroup_test.cpp',
  'reduce/kernels_test.cpp',
  'lane/lane_contract_test.cpp',
  'engine/fault/liveness_socket_test.cpp',
  'base/interfaces_test.cpp',
  'prov/inner/providers_test.cpp',
  'base/memory_hooks_test.cpp',
  'engine/settings_test.cpp',
  'lane/shm/shm_lane_test.cpp',
  'client/socket_test.cpp',
  'lane/tagged/tagged_lane_test.cpp',
  'lane/verbs/other_fabrics_test.cpp',
  'topo/link_speed_test.cpp',
  'tools/bench/doctor_rails_test.cpp',
  '../src/tools/bench/doctor/schedule.cpp',
  '../src/tools/bench/doctor/text.cpp',
  '../src/tools/bench/doctor/verdict.cpp',
  'lane/verbs/unmap_log_test.cpp',
  'trace/trace_file_test.cpp',
  'plan/verifier_test.cpp',
  'plan/offloaded_steps_test.cpp',
  'plan/striped_cut_test.cpp',
  'engine/exec/any_collective_test.cpp',
  'reduce/pair_kernels_test.cpp',
  'reduce/instruction_set_test.cpp',
  verbs.found() ? ['support/fake_verbs.cpp', 'lane/verbs/pool_test.cpp', 'lane/verbs/short_messages_test.cpp', 'lane/verbs/verbs_test.cpp'] : [],
  verbs.found() ? ['aggregation/verbs_connection_test.cpp'] : [],
  verbs.found() ? ['lane/verbs/ports_test.cpp', 'lane/verbs/rails_test.cpp', 'lane/verbs/registry_test.cpp'] : [],
  cpp_args: test_args,
  dependencies: [support_dep, simulator_dep, aggregator_tests_dep],
  override_options: test_options,
)

world_dep = declare_dependency(
  link_with: static_library(
    'sharp-test-world',
    'support/world.cpp',
    cpp_args: test_args,
    include_directories: test_includes,
    dependencies: exercise_dep,
    override_options: bulk_options,
  ),
)

# Linked with libfabric only, which loads the provider.
api_tests = executable(
  'api-tests',
  'prov/coll/allreduce_test.cpp',
  'prov/objects/av_test.cpp',
  'prov/coll/bad_input_test.cpp',
  'prov/coll/cable_test.cpp',
  'prov/coll/collectives_test.cpp',
  'prov/endpoint/extension_test.cpp',
  'prov/endpoint/prepared_test.cpp',
  'prov/coll/faults_test.cpp',
  'prov/coll/groups_test.cpp',
  'prov/inner/host_hooks_test.cpp',
  'prov/info_test.cpp',
  'prov/inner/closing_test.cpp',
  'prov/inner/fabrics_test.cpp',
  'prov/objects/objects_test.cpp',
  'prov/offload/offload_test.cpp',
  'prov/endpoint/point_to_point_test.cpp',
  'prov/coll/processes_test.cpp',
  'prov/coll/rdma_test.cpp',
  'prov/coll/steady_state_test.cpp',
  'prov/endpoint/subscriber_test.cpp',
  'prov/wait/waiting_test.cpp',
  'support/allocations.cpp',
  'prov/coll/any_collective_test.cpp',
  cpp_args: test_args,
  dependencies: [support_dep, world_dep, ucx.partial_dependency(compile_args: true, includes: true)],
  override_options: test_options,
  export_dynamic: true,
)

soak = executable(
  'sharp-soak',
  'soak/main.cpp',
  'soak/worker.cpp',
  include_directories: test_includes,
  dependencies: [exercise_dep, world_dep],
  link_with: reference,
  override_options: test_options,
)

client_tests = executable(
  'client-tests',
  'client/api_test.cpp',
  cpp_args: test_args,
  link_with: client_library,
  dependencies: support_dep,
  override_options: test_options,
)

if have_tools
  # With debugging information, for the test of stacks.
  trace_tests = executable(
    'trace-tests',
    'tools/trace/aggregators_test.cpp',
    'tools/trace/damage_test.cpp',
    'tools/trace/diagnose_test.cpp',
    'tools/trace/mpi_test.cpp',
    'tools/trace/outputs_test.cpp',
    'tools/trace/recording_test.cpp',
    # The daemon's recorder. Linking the core for it would optimise all of that once more.
    '../src/aggregation/recorder.cpp',
    '../src/base/launcher.cpp',
    '../src/base/platform.cpp',
    '../src/trace/stack.cpp',
    '../src/trace/trace_file.cpp',
    '../src/trace/tracer.cpp',
    cpp_args: ['-g1', '-DSHARP_FIXTURES="@0@"'.format(meson.current_source_dir() / 'trace/fixtures')],
    dependencies: [support_dep, world_dep, reader_dep],
    override_options: ['b_lto=false', 'optimization=0'],
  )
  if have_nccl
    nccl_tests = executable(
      'nccl-tests',
      'nccl/collnet_test.cpp',
      'nccl/devices_test.cpp',
      'nccl/driver.cpp',
      'nccl/layout_test.cpp',
      'nccl/model.cpp',
      'nccl/model_test.cpp',
      'nccl/net_test.cpp',
      cpp_args: ['-Wno-missing-field-initializers', '-DSHARP_NCCL_PLUGIN="@0@"'.format(nccl_plugin.full_path()), '-DSHARP_SOURCE="@0@"'.format(meson.project_source_root()), '-DSHARP_TRACE_TOOL="@0@"'.format(trace_tool.full_path()), '-DSHARP_AGGREGATOR_TOOL="@0@"'.format(aggregator_tool.full_path())],
      dependencies: [support_dep, reader_dep, dependency('dl')],
      override_options: ['b_lto=false', 'optimization=0', 'unity=on'],
    )
  endif
  static_library(
    'trace-fuzzer',
    'tools/trace/fuzzer.cpp',
    include_directories: test_includes,
    dependencies: reader_dep,
    override_options: test_options,
    build_by_default: false,
  )
endif

corrupter = shared_module(
  'corrupter',
  'support/corrupter.cpp',
  dependencies: [libfabric, dependency('dl')],
  override_options: test_options + ['b_sanitize=none'],
)
without_cma = executable('without-cma', 'tools/bench/without_cma.cpp', override_options: test_options + ['b_sanitize=none'])
subdir('prov/inner/mock')
jq = find_program('jq', required: get_option('tests').enabled() and have_tools)

# Each suite is a libfabric to run the same binaries on. Long tests have priority, so that none runs
# alone at the end.
suites = {'system': {'SHARP_TEST_LIBFABRIC': libfabric.version()}}
foreach other : get_option('test_libfabrics')
  release = other.split('=')[0]
  suites += {'libfabric-' + release: {'SHARP_TEST_LIBFABRIC': release, 'LD_LIBRARY_PATH': other.split('=')[1]}}
endforeach

foreach other : get_option('test_ucx')
  release = other.split('=')[0]
  suites += {'ucx-' + release: suites['system'] + {'SHARP_TEST_UCX': release, 'LD_LIBRARY_PATH': other.split('=')[1]}}
endforeach
on_loopback = {'FI_SHARP_IFACE': 'lo', 'UCX_TLS': 'tcp', 'UCX_NET_DEVICES': 'lo'}
selected = on_loopback + {'FI_PROVIDER': 'sharp', 'FI_PROVIDER_PATH': provider_build_dir}

# 1.17's net leaks a fi_info for each endpoint, which a whole program has no way to excuse.
on_net = {'ASAN_OPTIONS': 'detect_leaks=0'}

api_tags = ['allreduce', 'collectives', 'extension', 'groups', 'faults', 'processes', 'av', 'bad input', 'info', 'objects', 'point to point', 'steady state', 'subscriber', 'offload', 'waiting']
foreach suite, library : suites
  common = {'suite': suite, 'timeout': 600, 'depends': [provider, offload_provider]}
  provided = library + selected

  foreach tag : 'SHARP_TEST_UCX' in library ? ['each lane'] : api_tags
    test(tag, api_tests, args: '[' + tag + ']', env: provided, priority: tag in ['each lane', 'groups'] ? 1 : 0, kwargs: common)
  endforeach
  test('client library', client_tests, env: library + on_loopback + on_net, kwargs: common)
  test('lanes', unit_tests, args: '[lanes]', env: library + on_loopback, kwargs: common)
  if have_tools and jq.found()
    test('sharp-bench', files('tools/bench/bench_test.sh'), args: [bench, corrupter], env: provided, kwargs: common)
  endif
  if not have_tools or 'SHARP_TEST_UCX' in library
    continue
  endif

  if jq.found()
    test('doctor', files('tools/bench/doctor_test.sh'), args: [bench, without_cma], env: provided, kwargs: common)
  endif
  if have_nccl
    test('nccl', nccl_tests, env: library + on_loopback, suite: suite, timeout: 600, depends: [provider, nccl_plugin, trace_tool, aggregator_tool])
  endif

  test('mock fabrics', api_tests, args: '[mock fabrics]', env: provided + with_mocks, suite: suite, timeout: 600, depends: [provider, mock_providers])

  # On the default lanes, and then with everything on each inner provider.
  release = library['SHARP_TEST_LIBFABRIC']
  test('fabtests', runfabtests, args: ['-n', '4', fabtests], env: provided + on_net, kwargs: common)
  foreach inner : [release.version_compare('<1.18') ? 'net' : 'tcp', 'tcp;ofi_rxm', 'shm']
    test(
      'fabtests on ' + inner,
      runfabtests,
      args: ['-k', inner in ['net', 'tcp'] ? '^atomics$' : '^$', fabtests],
      env: provided + {'FI_SHARP_PEER_PROVIDER': inner, 'FI_SHARP_LANES': 'peer'} + (inner == 'net' ? on_net : {}),
      kwargs: common,
    )
  endforeach
  if release.version_compare('>=1.18') and jq.found()
    test('under rxm', files('prov/offload/rxm_test.sh'), args: [runfabtests.full_path(), fabtests[0], trace_tool], env: provided, priority: 1, kwargs: common)
  endif
endforeach

common = {'suite': 'system', 'timeout': 600}
test('units', unit_tests, args: '~[lanes]~[sim]~[huge]~[.]', priority: 1, kwargs: common)
if jq.found()
  test('support/expect.sh', files('support/expect_test.sh'), kwargs: common)
endif
owner_test = executable('owner-test', 'prov/owner/owner_test.c', include_directories: public_includes, link_with: engine_library, dependencies: [libfabric.partial_dependency(compile_args: true, includes: true), dependency('dl')], override_options: ['b_lto=false'])
test('owner', owner_test, env: on_loopback, kwargs: common)
test('layers', files('layers_test.sh'), kwargs: common)
test('simulator', unit_tests, args: '[sim]', priority: 1, kwargs: common)

# These are about size, or measure memory, and sanitizers would only slow or upset them.
on_system = {'suite': 'scale', 'timeout': 600, 'env': suites['system'] + selected, 'depends': provider}
test('verifier', unit_tests, args: '[huge]', priority: 1, kwargs: on_system)
test('limits', unit_tests, args: '[limits]', kwargs: on_system)
if ucx.found()
  test('memory hooks', unit_tests, args: '[hooks]', kwargs: on_system)
endif
if find_program('fi_info', required: get_option('tests')).found()
  test('bystanders', files('prov/bystander_test.sh'), kwargs: on_system)
endif
test('huge', api_tests, args: '[huge]', priority: 1, kwargs: on_system)
foreach lane : ['shm', 'peer']
  test('soak on ' + lane, soak, args: ['6', '2'], kwargs: on_system + {'env': on_system['env'] + {'FI_SHARP_LANES': lane}})
endforeach
if have_tools and jq.found()
  test('topologies', files('topo/topologies_test.sh'), args: [bench, trace_tool], is_parallel: false, kwargs: on_system)
  test('many ranks', files('tools/bench/crowd_test.sh'), args: [bench, soak], is_parallel: false, kwargs: on_system)
endif

if run_command('id', '-u', check: true).stdout().strip() == '0'
  if have_tools and jq.found() and find_program('nft', dirs: '/usr/sbin', required: get_option('tests')).found()
    test('16 hosts', files('tools/bench/hosts_test.sh'), args: bench, is_parallel: false, kwargs: on_system)
  endif
  if have_tools and jq.found()
    test('links', files('topo/links_test.sh'), args: bench, kwargs: on_system)
    test('aggregators on hosts', files('aggregation/cluster_test.sh'), args: meson.project_build_root(), is_parallel: false, kwargs: on_system)
    test('doctor on 4 hosts', files('tools/bench/doctor_hosts_test.sh'), args: bench, is_parallel: false, kwargs: on_system)
  endif
  if have_tools and jq.found() and find_program('fi_info', required: false).found()
    test('interfaces', files('tools/bench/interfaces_test.sh'), args: bench, env: with_mocks, depends: [provider, mock_providers], kwargs: common)
  endif
  if have_tools and have_nccl
    test('nccl on unlike hosts', nccl_tests, args: '[root]', depends: [provider, nccl_plugin], kwargs: common)
  endif
  test('another user', unit_tests, args: '[root]', kwargs: common)
endif
if have_tools
  test('sharp-aggregator', unit_tests, args: '[daemon]', depends: aggregator_tool, kwargs: common)
  test('traces', trace_tests, env: suites['system'] + selected, depends: provider, priority: 1, kwargs: common)
  if jq.found()
    test('sharp-trace', files('tools/trace/trace_test.sh'), args: [trace_tool, bench, example], env: selected, depends: provider, kwargs: common)
    test('aggregators in the tools', files('tools/trace/aggregator_test.sh'), args: [aggregator_tool, bench, trace_tool], env: selected, depends: provider, kwargs: common)
  endif
  test('install', files('install_test.sh'), args: [find_program('meson').full_path(), 'install', '-C', meson.project_build_root(), '--no-rebuild', '--quiet', '--destdir'], depends: [provider, offload_provider, bench, trace_tool, aggregator_tool, run_tool, client_library, man_pages], kwargs: common)
endif

if have_tools and jq.found()
  subdir('mpi')
  subdir('gpu')
endif

# The count is that of an optimised build.
if verbs.found() and get_option('b_lto') and get_option('optimization') == '3' and host_machine.cpu_family() == 'x86_64' and find_program('valgrind', required: false).found()
  verbs_instructions = executable('verbs-instructions', 'lane/verbs/instructions.cpp', 'support/cluster.cpp', 'support/fake_verbs.cpp', include_directories: test_includes, dependencies: core_dep)
  test('instructions on verbs', files('lane/verbs/instructions_test.sh'), args: verbs_instructions, suite: 'system', timeout: 600)
endif

# On this machine's RDMA devices if it has any, and on emulated ones.
if verbs.found() and ucx.found() and have_tools and jq.found()
  rdma_test = find_program('lane/verbs/rdma_test.sh')
  common = {'suite': 'rdma', 'timeout': 600, 'env': selected + (have_nccl ? {'SHARP_TEST_NCCL': nccl_tests.full_path()} : {}), 'depends': provider, 'is_parallel': false}
  if run_command('sh', '-c', 'ls /sys/class/infiniband/*/ports', check: false).returncode() == 0
    test('devices', rdma_test, args: [unit_tests, api_tests, bench, fabtests_dir, aggregator_tool], kwargs: common)
  endif
  have_guest = true
  foreach program : ['qemu-system-x86_64', '/bin/busybox', 'cpio', 'kmod', 'apt-get']
    have_guest = find_program(program, required: get_option('guest')).found() and have_guest
  endforeach
  if have_guest
    test('guest', files('guest/run-in-guest.sh'), args: [rdma_test.full_path(), unit_tests, api_tests, bench, fabtests_dir, aggregator_tool, '--guest'], kwargs: common)
    test('guest with two sockets', files('guest/run-in-guest.sh'), args: [find_program('topo/numa_test.sh').full_path(), bench], kwargs: common + {'suite': 'scale', 'env': selected + {'SHARP_GUEST_NUMA': '1'}})
  endif
endif
