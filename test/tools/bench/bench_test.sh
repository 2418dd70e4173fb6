#!/usr/bin/env bash
# Runs sharp-bench as its users do. Usage: bench_test.sh SHARP_BENCH CORRUPTING_LIBRARY
set -euo pipefail
bench=$1
corrupter=$2
unset FI_PROVIDER_PATH # It must find the provider by itself.
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"

# 1.17's net leaks a fi_info for each endpoint.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0

quick=(--batches 2 --iterations 3)

# Nothing else here depends on the release of UCX.
if [[ -v SHARP_TEST_UCX ]]; then
  expect 0 "uses UCX $SHARP_TEST_UCX" env FI_SHARP_LANES=ucx FI_LOG_LEVEL=info "$bench" allreduce -s 1m "${quick[@]}"
  exit
fi

expect 0 '^1048576 +[0-9.]+ +[0-9.]+ +[a-z-]+ +shm *$' "$bench" allreduce -n 4 --max-size 1m "${quick[@]}"
expect 0 '^0 +[0-9.]+ .* self *$' "$bench" barrier -n 1
for type in int8 int16 int32 int64 double float16 bfloat16; do
  expect 0 'was right' "$bench" allreduce -n 3 -s 8,64k --type "$type" "${quick[@]}"
done
expect 0 'max, in place' "$bench" allreduce -n 10 -s 0,1000 --op max --in-place "${quick[@]}"

expect_json '.ranks == 3 and (.results | map([.size, .algorithm, .lane, .calls])) == [[8, "ring", "peer", 6], [2097152, "ring", "peer", 6]]' \
  env FI_SHARP_LANES=peer FI_SHARP_ALGO=ring "$bench" allreduce -n 3 -s 8,2MiB "${quick[@]}"
expect_json '.results[0].against.correct and .results[0].against.speedup > 0 and .results[1].against == null' \
  "$bench" allreduce -s 4k,32k --against 'tcp;ofi_rxm' "${quick[@]}"

# A wrong result must not go unnoticed.
expect 1 'WRONG RESULT at element 249 of a 1000-byte' \
  env LD_PRELOAD="$corrupter" ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0" "$bench" allreduce -s 1000

# Three ranks on two hosts, each started in another way.
one_job=(allreduce -s "8,1m" --rendezvous "127.0.0.1:$((20000 + $$ % 10000))" --timeout 30 "${quick[@]}")
FI_SHARP_HOST_ID=a OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 "$bench" "${one_job[@]}" &
first=$!
FI_SHARP_HOST_ID=b SLURM_PROCID=2 SLURM_NTASKS=3 "$bench" "${one_job[@]}" &
second=$!
expect_json '.results[1].lane == "shm+peer"' env FI_SHARP_HOST_ID=a "$bench" "${one_job[@]}" --rank 0 -n 3
wait "$first"
wait "$second"

expect 2 'not in' "$bench" scan
expect 2 'ranks' "$bench" allreduce -n 0
expect 2 'whole number of float' "$bench" allreduce -s 6
expect 2 'needs --rank' "$bench" allreduce --rendezvous 127.0.0.1:1
expect 2 'give --rendezvous' env PMI_RANK=1 PMI_SIZE=2 "$bench" allreduce
expect 1 'HOST:PORT' "$bench" allreduce --rendezvous 127.0.0.1 --rank 0 -n 2
expect 1 'rank 1 has not come' "$bench" allreduce --rendezvous 127.0.0.1:0 --rank 0 -n 2 --timeout 0.1
expect 1 'collectives on "nonesuch"' "$bench" allreduce --against nonesuch
expect 1 'FI_SHARP_LANES="smh" is not valid' env FI_SHARP_LANES=smh "$bench" allreduce
warnings=$(FI_SHARP_TIMOUT=1 timeout -k 5 120 "$bench" barrier -n 4 "${quick[@]}" 2>&1 >/dev/null)
expect 0 '^1$' grep -c 'FI_SHARP_TIMOUT is not a setting' <(echo "$warnings")
expect 1 'verbs is off' env FI_SHARP_LANES=verbs FI_SHARP_VERBS_PORTS=nonesuch "$bench" allreduce

for collective in broadcast reduce gather scatter allgather reduce_scatter alltoall; do
  expect_json '[.results[].lane] == ["shm", "shm"]' "$bench" $collective -n 3 -s 4,100k -i 2 --batches 1 --in-place
done
expect_json '.collective == "broadcast"' "$bench" MPI_Bcast -s 4 -i 2 --batches 1
expect_json '.results[0].against.correct' "$bench" pingpong -s 8 -i 10 --batches 1 --against 'tcp;ofi_rxm'
expect_json '.results[0] | has("overlap") and has("idle_cpu")' "$bench" allreduce -s 1m -i 2 --batches 1 --overlap
expect 2 'for allreduce only' "$bench" gather --type float

# What tune prints is a setting that the provider takes.
expect 2 'not for tune' "$bench" tune --against sharp
tuned=$(timeout -k 5 120 "$bench" tune -s 8,32k -i 1 --batches 1 | tail -n 1)
expect 0 '^FI_SHARP_ALGO=' echo "$tuned"
expect 0 '^FI_SHARP_ALGO=' "$bench" tune -s 32k -i 2 --batches 1 --in-place
expect_json '.results[0].lane == "shm"' env "$tuned" "$bench" allreduce -s 8 "${quick[@]}"
