core_includes = [include_directories('.'), public_includes]
core_dependencies = [libfabric, fmt, highway, threads, dependency('dl')]

optional_lanes = []
if verbs.found()
  core_dependencies += verbs.partial_dependency(compile_args: true, includes: true)
  optional_lanes += files(
    'lane/verbs/connection.cpp',
    'lane/verbs/connection_pool.cpp',
    'lane/verbs/exposures.cpp',
    'lane/verbs/ports.cpp',
    'lane/verbs/rail.cpp',
    'lane/verbs/registry.cpp',
    'lane/verbs/send_queue.cpp',
    'lane/verbs/system_verbs.cpp',
    'lane/verbs/verbs_lane.cpp',
    'lane/verbs/verbs_link.cpp',
  )
endif
if ucx.found()
  core_dependencies += ucx.partial_dependency(compile_args: true, includes: true)
  optional_lanes += files('lane/ucx/ucx_lane.cpp')
endif

core = static_library(
  'sharp-core',
  'algo/algorithms.cpp',
  'algo/allgather.cpp',
  'algo/alltoall.cpp',
  'algo/broadcast.cpp',
  'algo/gather_scatter.cpp',
  'algo/hierarchy.cpp',
  'algo/in_order.cpp',
  'algo/patterns.cpp',
  'algo/recursive_multiplying.cpp',
  'algo/reduce.cpp',
  'algo/reduce_scatter.cpp',
  'algo/ring.cpp',
  'algo/rounds.cpp',
  'algo/runs.cpp',
  'algo/scan.cpp',
  'algo/scatter_gather.cpp',
  'algo/team.cpp',
  'algo/tree.cpp',
  'algo/two_level.cpp',
  'base/launcher.cpp',
  'base/memory_hooks.cpp',
  'base/parse.cpp',
  'base/platform.cpp',
  'base/socket_address.cpp',
  'base/uninherited.cpp',
  'engine/wireup/agreement.cpp',
  'engine/proto/channel.cpp',
  'engine/proto/matcher.cpp',
  'engine/proto/zero_copy.cpp',
  'engine/exec/prepared_collective.cpp',
  'engine/group_faults.cpp',
  'engine/wireup/subgroup.cpp',
  'engine/wireup/wireup_table.cpp',
  'engine/engine.cpp',
  'engine/exec/executor.cpp',
  'engine/exec/fast_path.cpp',
  'engine/group.cpp',
  'engine/fault/stall_diagnosis.cpp',
  'engine/wireup/join.cpp',
  'engine/wireup/joins.cpp',
  'lane/lane_types.cpp',
  'lane/lanes.cpp',
  'engine/exec/plan_cache.cpp',
  'engine/settings.cpp',
  'engine/fault/liveness_socket.cpp',
  'engine/exec/chunk_runner.cpp',
  'engine/exec/chunk.cpp',
  'engine/proto/parts.cpp',
  'lane/message.cpp',
  'lane/peer/peer_lane.cpp',
  'lane/self/self_lane.cpp',
  'lane/shm/descriptor_socket.cpp',
  'lane/shm/file.cpp',
  'lane/shm/heap.cpp',
  'lane/shm/peer_memory.cpp',
  'lane/shm/shm_lane.cpp',
  'lane/shm/shm_link.cpp',
  'lane/shm/slot_account.cpp',
  'lane/shm/slot_pool.cpp',
  'lane/shm/windows.cpp',
  'lane/tagged/tagged_lane.cpp',
  'lane/verbs/unmap_log.cpp',
  'plan/cost.cpp',
  'plan/last_uses.cpp',
  'plan/short_plan.cpp',
  'plan/verifier.cpp',
  'trace/stack.cpp',
  'trace/trace_file.cpp',
  'trace/tracer.cpp',
  optional_lanes,
  cpp_args: strict_warnings,
  include_directories: public_includes,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
)

# Reached through pointers only, and slow to compile: link-time optimisation would gain nothing
# and compile them again for every program.
kernels = static_library(
  'sharp-kernels',
  'reduce/pair_kernels.cpp',
  'reduce/scalar_kernels.cpp',
  'reduce/vector_kernels.cpp',
  # Checking each of their loads for undefined behaviour takes minutes to compile.
  cpp_args: strict_warnings + ['-fno-sanitize=alignment,null,pointer-overflow,object-size,vptr,bounds'],
  dependencies: highway,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['b_lto=false', 'unity=off', is_release ? 'optimization=2' : 'optimization=1'],
)

core_dep = declare_dependency(
  link_with: [core, kernels],
  include_directories: core_includes,
  dependencies: core_dependencies,
)
