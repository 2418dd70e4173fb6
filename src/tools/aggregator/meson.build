# Its library is slow to optimise.
aggregator_report = static_library(
  'sharp-aggregator-report',
  'report.cpp',
  cpp_args: strict_warnings,
  dependencies: [core_dep, json],
  override_options: ['b_lto=false', 'optimization=0'],
)

# All but the command line and the process, for the fuzzer too.
aggregator_dep = declare_dependency(
  link_with: static_library(
    'sharp-aggregator',
    'acceptor.cpp',
    'admission.cpp',
    'applicant.cpp',
    'closer.cpp',
    'host_link.cpp',
    'listener.cpp',
    'log.cpp',
    'poller.cpp',
    'resources.cpp',
    'server.cpp',
    'session.cpp',
    'worker.cpp',
    cpp_args: strict_warnings,
    link_with: aggregator_report,
    dependencies: core_dep,
    override_options: tool_options,
  ),
  dependencies: core_dep,
)

configure_file(
  input: 'sharp-aggregator.service.in',
  output: 'sharp-aggregator.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
