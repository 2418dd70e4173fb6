python_dir = get_option('libdir') / 'sharp/python'
install_subdir('sharp_torch', install_dir: python_dir, exclude_directories: '__pycache__')

# With these, `import torch` finds the package on PYTHONPATH, as it finds one that pip has installed.
foreach file : ['METADATA', 'entry_points.txt']
  configure_file(
    input: 'dist-info' / file,
    output: file,
    configuration: {'VERSION': meson.project_version()},
    install_dir: python_dir / 'sharp_torch-@0@.dist-info'.format(meson.project_version()),
  )
endforeach
