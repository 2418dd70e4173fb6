#!/usr/bin/env bash
# The source has no include that points up, and the check would find one.
set -euo pipefail
check=$(realpath "$(dirname "$0")/../scripts/layers.sh")
"$check"

tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
while read -r file header; do
  rm -rf "${tree:?}"/*
  mkdir -p "$tree"/{src,prov} "$tree/$(dirname "$file")"
  echo "#include $header" >"$tree/$file"
  if "$check" "$tree" 2>"$tree/said"; then
    echo "$file was allowed to include $header" >&2
    exit 1
  fi
  grep -q "^$file:1: .* may not include" "$tree/said"
done <<'END'
src/lane/shm/a.hpp "engine/proto/envelope.hpp"
src/engine/proto/a.hpp "engine/group.hpp"
src/engine/exec/a.cpp "engine/wireup/join.hpp"
src/trace/a.hpp <lane/lane.hpp>
src/plan/a.hpp "../lane/lane.hpp"
src/mpi/a.cpp "tools/bench/exercise.hpp"
src/client/a.cpp "prov/entry.hpp"
prov/coll/a.cpp "client/client.hpp"
END
