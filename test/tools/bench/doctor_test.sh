#!/usr/bin/env bash
# sharp-bench doctor on one host. Usage: doctor_test.sh SHARP_BENCH WITHOUT_CMA
# shellcheck disable=SC2016 # The dollar signs in quotes are jq's and the inner shell's.
set -euo pipefail
bench=$1
without_cma=$2
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../../support/expect.sh"
# 1.17's net leaks a fi_info for each endpoint.
export FI_SHARP_IFACE=lo FI_SHARP_LANES=shm,peer ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0
unset FI_LOG_LEVEL
finding='def finding($topic): first(.hosts[0].findings[] | select(.topic == $topic));'

# expect_broken FILTER COMMAND...: as expect_json, for a doctor that finds a problem.
expect_broken() { expect_json "$1" bash -c '"$@"; (($? == 1))' - "${@:2}"; }

text=$(timeout -k 5 120 "$bench" doctor)
for line in 'provider +(tcp|net)' 'interface +lo' 'shm lane +on$' 'verbs lane +off +FI_SHARP_LANES does not list it' \
  'cross-memory attach +(allowed|denied)' 'registration cache +[a-z]' \
  'memlock limit +[0-9u]' 'setting +FI_SHARP_IFACE=lo$' 'No problem was found'; do
  expect 0 "^$line" echo "$text"
done

expect 0 '^single copy +from 256 KiB' env FI_SHARP_SINGLE_COPY=256k "$bench" doctor -n 1
expect 0 '^single copy +shared buffers only +FI_SHARP_SINGLE_COPY turns it off' env FI_SHARP_SINGLE_COPY=no "$bench" doctor

# The answers follow the host's limits and the user's settings. A misspelt setting is only a warning.
expect_json "$finding"' .ok and .rails == [] and (.hosts | length) == 1 and
  (finding("memlock limit").value | startswith("48 KiB")) and
  (finding("cross-memory attach") | .value == "denied" and (.why | contains("seccomp"))) and
  finding("shm lane").value == "off" and finding("single copy").value == "no" and
  (.hosts[0].settings | .FI_SHARP_LANES == "peer" and (has("FI_SHARP_TIMOUT") | not)) and
  (.warnings | map(.text) | any(test("FI_SHARP_TIMOUT is not a setting.*FI_SHARP_TIMEOUT")))' \
  env FI_SHARP_LANES=peer FI_SHARP_TIMOUT=1 bash -c 'ulimit -S -l 48 && exec "$@"' - "$without_cma" "$bench" doctor -n 3

# Nothing forbids root to read its own processes, unless a filter or Yama's strictest mode does.
if ((EUID == 0)) && grep -q '^Seccomp:.0' /proc/self/status && ! grep -qs '[1-3]' /proc/sys/kernel/yama/ptrace_scope; then
  expect 0 '^cross-memory attach +allowed' echo "$text"
  expect 0 'broadcast' env FI_SHARP_SINGLE_COPY=yes FI_LOG_LEVEL=info \
    bash -o pipefail -c '"$@" 2>&1 | sed "/single copy is off/Q1"' - "$bench" broadcast -s 4m -i 2
fi
# A group does without single copy where the system refuses it.
expect 0 'single copy is off: process_vm_readv: Operation not permitted' \
  env FI_SHARP_SINGLE_COPY=yes FI_LOG_LEVEL=info "$without_cma" "$bench" alltoall -n 3 -s 4m -i 2

expect 1 '^PROBLEM: FI_SHARP_PEER_PROVIDER="nonesuch" is not valid' env FI_SHARP_PEER_PROVIDER=nonesuch "$bench" doctor
expect_broken "$finding"' (.problems | length) == 1 and (.problems[0].text | startswith("FI_SHARP_LANES=\"smh\" is not valid")) and
  finding("memlock limit")' env FI_SHARP_LANES=smh "$bench" doctor

# A copy of the program has no provider beside it.
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cp "$bench" "$folder/"
expect_broken '.problems[0].text | contains("has not loaded sharp")' env FI_PROVIDER_PATH="$folder" "$folder/sharp-bench" doctor

# Two hosts by name, whose settings differ. The first has a second rank, with a bad one.
job=(doctor --rendezvous "127.0.0.1:$((20000 + $$ % 10000))" -n 3)
FI_SHARP_HOST_ID=a FI_SHARP_CUTOFF=1 expect 1 '^$' "$bench" "${job[@]}" --rank 1 &
first=$!
FI_SHARP_HOST_ID=b FI_SHARP_LANES=peer expect 1 '^$' "$bench" "${job[@]}" --rank 2 &
second=$!
expect_broken '(.hosts | map([.name, .rank])) == [["a", 0], ["b", 2]] and
  (.rails | map([.hosts, .lane, .ok, .sent_bytes > 500000])) == [[["a", "b"], "peer", true, true]] and
  (.problems | map(.hosts)) == [["a"], []] and (.problems[0].text | test("^rank 1 cannot open.*FI_SHARP_CUTOFF")) and
  (.problems[1].text | contains("FI_SHARP_LANES differs between a and b"))' \
  env FI_SHARP_HOST_ID=a "$bench" "${job[@]}" --rank 0
wait "$first"
wait "$second"

expect 0 'sharp-bench doctor. prints' "$bench" --help
expect 2 '--sizes: is not for doctor' "$bench" doctor -s 8
