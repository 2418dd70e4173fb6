#!/usr/bin/env bash
# Runs clang-tidy on every source file of a build. Usage: tidy.sh CLANG_TIDY BUILD_DIR
#
# Nearly all of its time goes to the headers, so each target's files are checked as one. Names in
# their anonymous namespaces must therefore differ. The analyzer looks into included sources only if
# the includer's name has "UnifiedSource" in it.
set -euo pipefail
folder=$(realpath "$2")/tidy
rm -rf "$folder"
mkdir "$folder"

# Highway's kernels include themselves, and so must stand alone.
jq --arg folder "$folder" '
  # These differ between the two ABIs of MPI only in the header that they read.
  map(select(.output | test("(mpi-tests|mpi-bench)-mpich") | not))
  | group_by(if .file | contains("/reduce/") then .file else .output | sub("/[^/]*$"; "") end)
  | to_entries
  | map(.value[0] as $first
    | [.value[] | "\(.directory)/\(.file)"] as $sources
    | ($sources[1] != null or ($first.file | endswith("-unity0.cpp"))) as $is_unified
    | (if $is_unified then "\($folder)/UnifiedSource\(.key).cpp" else $sources[0] end) as $file
    | $first + {$file, $sources, $is_unified, command: ($first.command | rtrimstr($first.file) + $file)})
  | sort_by(-(.sources | length))' "$2/compile_commands.json" >"$folder/units.json"
jq 'map(del(.sources, .is_unified))' "$folder/units.json" >"$folder/compile_commands.json"

jq --raw-output '.[] | select(.is_unified) | .sources[] as $source | "\(.file)\t\($source)"' "$folder/units.json" |
  while IFS=$'\t' read -r unified source; do
    # The analyzer goes one level deep, so the lists that meson makes are copied.
    if [[ $source == *-unity* ]]; then cat "$source"; else echo "#include \"$source\""; fi >>"$unified"
  done

# The analyzer would spend minutes on the branches inside the tests' macros.
jq --raw-output '.[] | "--checks=\(if .output | startswith("test/") then "-clang-analyzer-*" else "" end)", .file' \
  "$folder/units.json" |
  xargs --delimiter='\n' --max-args=2 --max-procs="$(nproc)" "$1" -p "$folder" --quiet --config-file=.clang-tidy 2>&1 |
  sed '/ warnings\? generated\.$/d'
