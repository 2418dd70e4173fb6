#!/usr/bin/env bash
# Fails on an include that points up the layers of docs/architecture.md. Usage: layers.sh [ROOT]
set -euo pipefail
cd "${1:-$(dirname "$0")/..}"

# What each folder may include beside itself. The longest matching name counts.
base="base"
below_plans="$base reduce trace topo"
below_proto="$below_plans plan algo lane aggregation"
declare -A allowed=(
  [base]="" [reduce]=$base [trace]=$base [topo]=$base
  [plan]=$below_plans
  [algo]="$below_plans plan"
  [lane]="$below_plans plan algo"
  [aggregation]="$below_plans plan algo lane"
  [tools/aggregator]="$below_proto engine" # For the settings.
  [engine/proto]=$below_proto
  [engine/exec]="$below_proto engine/proto"
  [engine/fault]="$below_proto engine/proto"
  [engine]="$below_proto engine/proto engine/exec engine/fault"
  [prov]="$below_proto engine engine/proto engine/exec engine/fault"
  # These reach the provider only through libfabric and include/sharp.
  [client]=$base [tools]="$base client" [mpi]="$base client" [nccl]="$base client"
)

# Sets `layer` to that of a path below src/, or to nothing.
find_layer() {
  layer=$1
  while [[ $layer == */* && ! -v allowed[$layer] ]]; do layer=${layer%/*}; done
  [[ -v allowed[$layer] ]] || layer=
}

status=0
while IFS=: read -r file line text; do
  [[ $text =~ [\"\<](.*)[\"\>] ]]
  header=${BASH_REMATCH[1]}
  find_layer "${file#src/}"
  from=${layer:?$file is in no layer}
  find_layer "${header#src/}"
  if [[ $header == *..* || ($layer && $layer != "$from" && " ${allowed[$from]} " != *" $layer "*) ]]; then
    echo "$file:$line: $from may not include $header" >&2
    status=1
  fi
done < <(grep -rnE '^\s*#\s*include\s*["<]' src prov)
exit $status
