harness = static_library(
  'sharp-harness',
  'harness.cpp',
  cpp_args: strict_warnings,
  dependencies: [exercise_dep, cli11],
  override_options: ['b_lto=false', 'optimization=0'],
)

fabtests = []
foreach program : ['collectives', 'transfers', 'threads']
  fabtests += executable(
    'sharp_' + program,
    program + '.cpp',
    cpp_args: strict_warnings,
    link_with: harness,
    dependencies: [exercise_dep, threads],
    override_options: ['b_lto=false', 'optimization=0'],
  )
endforeach
runfabtests = find_program('runfabtests.sh')
fabtests_dir = meson.current_build_dir()
