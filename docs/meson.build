doc_dir = get_option('docdir') != '' ? get_option('docdir') : get_option('datadir') / 'doc/sharp'
install_data('../README.md', install_dir: doc_dir)
install_subdir('.', install_dir: doc_dir / 'docs', strip_directory: true, exclude_files: ['meson.build', 'man.lua'])

man_pages = []
pandoc = find_program('pandoc', version: '>=2.17', required: get_option('man'))
if not pandoc.found()
  subdir_done()
endif

# Name, section, source, and the summary that apropos shows.
pages = [
  ['fi_sharp', '7', 'fi_sharp.md', 'the libfabric provider that runs collectives in software'],
  ['sharp-run', '1', 'mpi.md', 'run an MPI program with its collectives on sharp'],
]
if have_tools
  pages += [
    ['sharp-aggregator', '1', 'sharp-aggregator.md', 'reduce for the hosts of jobs that run on sharp'],
    ['sharp-bench', '1', 'sharp-bench.md', 'time and check the collectives of sharp'],
    ['sharp-trace', '1', 'tracing.md', 'explain the traces of a job that ran on sharp'],
  ]
endif
foreach abi : mpis.keys()
  pages += [['sharp-mpi-bench-' + abi, '1', 'sharp-mpi-bench.md', 'compare the collectives of sharp and of MPI']]
endforeach

foreach page : pages
  man_pages += custom_target(
    input: [page[2], 'man.lua'],
    output: page[0] + '.' + page[1],
    command: [
      pandoc, '--standalone', '--from=gfm', '--to=man', '--lua-filter=@INPUT1@', '--output=@OUTPUT@', '@INPUT0@',
      '--metadata=name:' + page[0],
      '--metadata=section:' + page[1],
      '--metadata=summary:' + page[3],
      '--metadata=footer:sharp ' + meson.project_version(),
      '--metadata=pages:' + get_option('prefix') / doc_dir / 'docs',
    ],
    install: true,
    install_dir: get_option('mandir') / 'man' + page[1],
  )
endforeach
