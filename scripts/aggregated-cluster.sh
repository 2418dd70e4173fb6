#!/usr/bin/env bash
# As cluster.sh, with aggregators on further hosts, which the command's settings name.
# Usage: aggregated-cluster.sh BUILD_DIR HOSTS AGGREGATORS RATE COMMAND...
#
# The first aggregator is at 192.0.2.(HOSTS + 1):7410, and so on. Each logs to /run/aggregator-HOST.log.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if (($# < 5)) || [[ ! $2:$3 =~ ^[1-9][0-9]*:[1-9][0-9]*$ ]]; then
  sed -n 's/^# Usage/Usage/p' "$0" >&2
  exit 2
fi
[[ -v CLUSTER_SSH ]] || exec "$(dirname "$0")/cluster.sh" $(($2 + $3)) "$4" "$0" "$@"

export FI_SHARP_SECRET_FILE=/run/secret CLUSTER_HOSTS=$2
unset FI_SHARP_IFACE FI_SHARP_AGGREGATORS
(umask 077 && head -c 32 /dev/urandom | base64 >$FI_SHARP_SECRET_FILE)
for ((host = $2 + 1; host <= $2 + $3; ++host)); do
  # This reads the line that it prints once it listens.
  if ! read -r _ _ address < <(exec ip netns exec "h$host" "$1/src/tools/sharp-aggregator" --listen eth0:7410 2>"/run/aggregator-$host.log"); then
    cat "/run/aggregator-$host.log" >&2
    exit 1
  fi
  echo "$address" >>/run/aggregators
done
FI_SHARP_AGGREGATORS=/run/aggregators "${@:5}"
