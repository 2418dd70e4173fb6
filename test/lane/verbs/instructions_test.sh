#!/usr/bin/env bash
# Holds an 8-byte allreduce on the verbs lane to a budget of instructions, by callgrind's count.
# Those of the fake device are left out. Usage: instructions_test.sh VERBS_INSTRUCTIONS
set -euo pipefail
program=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# For GCC 12, with room for the kernels of other instruction sets.
declare -A budgets=([blocking]=1150 [queued]=2100)

options=(--quiet --tool=callgrind --compress-strings=no)
for call in post_send post_receive poll_cq; do
  options+=("--toggle-collect=*FakeFabric::Library::$call(*)")
done

for kind in "${!budgets[@]}"; do
  name="sharp::test::(anonymous namespace)::counted_$kind(sharp::test::(anonymous namespace)::CountedCall const&)"
  valgrind "${options[@]}" --collect-atstart=yes "--zero-before=$name" "--dump-after=$name" \
    "--callgrind-out-file=$kind" "$program"
  dumps=("$kind".{33..96}) # One for each call, after those that warm up.
  count=$(awk '/^totals:/ {sum += $2} END {printf "%d", sum / 64}' "${dumps[@]}")
  echo "$kind: $count instructions, of ${budgets[$kind]}"
  ((count > 0 && count <= budgets[$kind]))
  if grep -E '^fn=(malloc|operator new|clock_gettime)' "${dumps[@]}"; then exit 1; fi
done
