#!/usr/bin/env bash
# The verbs lane on real devices.
# Usage: rdma_test.sh UNIT_TESTS API_TESTS SHARP_BENCH FABTESTS_DIR SHARP_AGGREGATOR [--guest]
# With --guest it also runs the tests that break the guest's cable.
set -euo pipefail
export SHARP_TEST_RDMA=1
status=0

# Everything on the inner provider verbs;ofi_rxm.
env -u FI_SHARP_IFACE FI_SHARP_PEER_PROVIDER='verbs;ofi_rxm' FI_SHARP_LANES=peer \
  "$(dirname "$0")/../../../fabtests/runfabtests.sh" -n 2 "$4/sharp_transfers" -- -I 1 -A || status=1

# The default pair. The second run loads the provider as the interposer does, unknown to libfabric.
for tag in '[rdma host]' '[inner cache]'; do env -u FI_SHARP_IFACE "$2" "$tag" || status=1; done
env -u FI_SHARP_IFACE -u FI_PROVIDER -u FI_PROVIDER_PATH "$2" '[rdma host]' || status=1
"$2" --durations yes '[monitors]' || status=1

"$1" '*VerbsRig*' || status=1
"$2" --durations yes "[each lane],[rdma]$([[ ${6:-} != --guest ]] || echo ',[cable]')" || status=1
[[ ${6:-} != --guest || -z ${SHARP_TEST_NCCL:-} ]] || "$SHARP_TEST_NCCL" '[guest]' || status=1

# 4 MiB on 4 hosts, from registered buffers.
bench=(env FI_SHARP_LANES="verbs,peer" "$3" allreduce -n 4 -s 4m --register --batches 1 -i 1 --json
  --timeout 200 --rendezvous "127.0.0.1:$((20000 + $$ % 10000))")
others=()
for rank in 1 2 3; do
  FI_SHARP_HOST_ID=$rank "${bench[@]}" --rank "$rank" &
  others+=($!)
done
FI_SHARP_HOST_ID=0 "${bench[@]}" --rank 0 | jq --exit-status '.results[0] | debug |
  (.lane | contains("verbs")) and .sent_bytes_per_call <= 1.05 * 1.5 * .size and
  .verbs == {copied_bytes: 0, registrations: 0, connections: 0}' || status=1
for other in "${others[@]}"; do wait "$other" || status=1; done

"$(dirname "$0")/aggregator_test.sh" "$3" "$5" "${6:-}" || status=1

# The doctor, between a host with both ports and a host with the second alone.
if [[ ${6:-} == --guest ]]; then
  doctor=("$3" doctor -n 2 --json --timeout 60 --rendezvous "127.0.0.1:$((30000 + $$ % 2000))")
  FI_SHARP_HOST_ID=b FI_SHARP_VERBS_PORTS=rxe1 "${doctor[@]}" --rank 1 &
  FI_SHARP_HOST_ID=a "${doctor[@]}" --rank 0 | jq --exit-status 'del(.hosts) | debug | .ok and .link.lane == "verbs" and
    [.rails[] | select(.lane == "verbs" and .sent_bytes > 500000) | .ports] ==
    [["rxe1:1", "rxe1:1"], ["rxe0:1", "rxe1:1"], null]' || status=1
  wait $! || status=1
fi
exit "$status"
