#!/usr/bin/env bash
# Builds the checks that need a GPU, and gathers them in BUILD/gpu-bundle. Usage: gpu-bundle.sh BUILD
#
# The bundle's `run` works on any machine with NVIDIA's driver, NCCL, bash, and C and C++ libraries as new
# as this one's. It carries the rest, Open MPI included.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..
build=$1
bundle=$build/gpu-bundle

targets=$(meson introspect --targets "$build")
# file_of TARGET
file_of() {
  jq --raw-output --exit-status --arg name "$1" '.[] | select(.name == $name) | .filename[0]' <<<"$targets"
}

if ! file_of gpu-nccl >/dev/null; then
  echo "The checks on a GPU need cuda.h and nccl.h. Put nvcc on the PATH, and run: meson setup --wipe $build" >&2
  exit 1
fi
declare -A folders=([gpu-nccl]=bin [gpu-mpi-buffers]=bin [sharp-run]=bin [sharp-trace]=bin
  [nccl-net-sharp]=lib [sharp-mpi-openmpi]=lib [sharp-engine]=lib [sharp-fi]=lib/libfabric)
meson compile -C "$build" "${!folders[@]}"

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib/{libfabric,openmpi},share/openmpi}
for target in "${!folders[@]}"; do
  install --strip "$(file_of "$target")" "$bundle/${folders[$target]}/"
done
cp "$root/test/gpu/run.sh" "$bundle/run"
cp "$root/test/gpu/check-trace.sh" "$(command -v jq)" "$(command -v orterun)" "$bundle/bin/"
grep '^export NCCL_' "$root/docs/nccl.md" >"$bundle/share/nccl-settings.sh"

# open_mpi_folder NAME
open_mpi_folder() {
  ompi_info --parsable --path "$1" | cut -d: -f3
}

# Only the components that a job on one host needs. The others would bring their networks' libraries.
cp "$(open_mpi_folder pkglibdir)"/mca_{allocator_*,bml_r2,btl_{self,vader},coll_{basic,inter,libnbc,self,tuned},errmgr_default_*,ess_{hnp,pmi},filem_raw,grpcomm_direct,iof_hnp,odls_default,oob_tcp,plm_isolated,pmix_ext*,pml_ob1,reachable_weighted,regx_fwd,rmaps_round_robin,rml_oob,routed_*,schizo_{ompi,orte},shmem_mmap,state_{app,hnp}}.so \
  "$bundle/lib/openmpi/"
cp "$(open_mpi_folder pkgdatadir)"/help-*.txt "$bundle/share/openmpi/"

# The machine's own C and C++ libraries stay, since its NCCL may need newer ones than ours.
find "$bundle"/{bin,lib} -type f ! -name '*.sh' -exec env "LD_LIBRARY_PATH=$bundle/lib" ldd {} + |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|sharp-.*)\.so/ {print $3}' |
  sort --unique | xargs cp --dereference --target-directory="$bundle/lib"

echo "The bundle is $bundle, of $(du --summarize --human-readable "$bundle" | cut -f1). Its \`run\` starts the checks."
