#!/usr/bin/env bash
# What programs see with sharp merely on FI_PROVIDER_PATH.
set -euo pipefail
# shellcheck source=test/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"
unset FI_PROVIDER

# Those that ask for messages get what they would without it, whatever its settings are.
for caps in FI_TAGGED 'FI_MSG|FI_RMA'; do
  with=$(FI_SHARP_TIMOUT=1 fi_info -t FI_EP_RDM -c "$caps" 2>&1)
  without=$(env -u FI_PROVIDER_PATH fi_info -t FI_EP_RDM -c "$caps")
  diff <(echo "$with") <(echo "$without")
done

# A listing shows it, with nothing that a program which needs messages would choose it for.
expect 0 '^provider: sharp$' fi_info
expect 0 '^sharp:$' fi_info -l
listed=$(FI_SHARP_TIMOUT=1 fi_info --verbose 2>&1 | awk '/^    caps:/ {caps = $0} /prov_name: sharp|<warn>/ {print caps}' | sort -u)
[[ $listed == *FI_COLLECTIVE* && $listed != *@(FI_MSG|FI_TAGGED|FI_RMA)* ]]

expect 0 '^provider: sharp$' fi_info -c 'FI_TAGGED|FI_COLLECTIVE'
expect 0 '^provider: sharp$' fi_info -c FI_TAGGED -p sharp
expect 0 '^provider: sharp$' env FI_PROVIDER=tcp,sharp fi_info -c FI_TAGGED
expect 0 '^provider: sharp$' env OMPI_MCA_mtl_ofi_provider_include=sharp fi_info -c FI_TAGGED
expect 0 '^provider: sharp$' env FI_SHARP_PEER_PROVIDER=tcp fi_info -p sharp
