# `./dev gpu` runs this on a GPU. It loads CUDA and NCCL at run time, so only their headers are needed.
if have_nccl and cpp.has_header('cuda.h', args: cuda_headers) and cpp.has_header('nccl.h', args: cuda_headers)
  executable(
    'gpu-nccl',
    'nccl_collectives.cpp',
    cpp_args: strict_warnings + cuda_headers,
    include_directories: core_includes,
    dependencies: [fmt, dependency('dl')],
    override_options: test_options,
  )
endif
