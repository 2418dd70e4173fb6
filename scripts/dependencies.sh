# What ./dev installs, and how. Sourced, not run.
# shellcheck shell=bash disable=SC2034

CLANG=19
TIDY=22 # From conda-forge. Unlike older ones it skips system headers, and takes a third of the time.
BUILD_PACKAGES=(
  g++ meson ninja-build pkg-config libfabric-dev libfabric-bin libfmt-dev libhwy-dev # The provider.
  libibverbs-dev ibverbs-providers libhwloc-dev libucx-dev                           # Its lanes.
  libssl-dev                                                                         # Aggregation.
  libcli11-dev nlohmann-json3-dev libdw-dev                                          # The tools.
  libopenmpi-dev libmpich-dev                                                        # The interposers.
  pandoc                                                                             # The man pages.
  catch2 iproute2 jq nftables                                                        # The tests.
)
GUEST_PACKAGES=(qemu-system-x86 busybox-static cpio kmod)
MPI_TEST_PACKAGES=(openmpi-bin mpich gfortran lammps hpcc python3-mpi4py python3-numpy python3-petsc4py valgrind)
SANITIZER_PACKAGES=("clang-$CLANG" "libclang-rt-$CLANG-dev" "llvm-$CLANG")
ARM_PACKAGES=(g++-aarch64-linux-gnu qemu-user)
ARM_SYSROOT_PACKAGES=(libstdc++6 libfabric-dev libfmt-dev libhwy-dev libhwloc-dev libibverbs-dev libssl-dev libucx-dev catch2)
DEB_PACKAGES=(build-essential debhelper git)
DEB_TEST_PACKAGES=(man-db openmpi-bin)
LINT_PACKAGES=("clang-format-$CLANG" shellcheck)
declare -A CONDA_PACKAGES=(
  ["libfabric-2.6"]=libfabric=2.6
  ["libfabric-1.22"]=libfabric=1.22.0=ha594dbc_0 # The build that has headers.
  ["ucx-1.22"]=ucx=1.22
  ["openmpi-5"]=openmpi=5
  ["mpich-5"]=mpich=5
  ["impi"]=impi_rt=2021.17
  ["pytorch"]="pytorch-cpu=2.14 numpy pytest pip setuptools mypy ruff"
  ["pytorch-2.7"]="pytorch-cpu=2.7 python=3.10 numpy pytest" # The oldest of both that it runs on.
  ["clang-tools-$TIDY"]="clang-tools=$TIDY clang-$TIDY"
)

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Assuming that it has the likes of: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# conda_prefix NAME: prints a folder in which that entry of CONDA_PACKAGES is installed.
conda_prefix() {
  local prefix=$PWD/.cache/$1 packages
  read -ra packages <<<"${CONDA_PACKAGES[$1]}"
  if [[ ! -e $prefix/installed ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "micromamba is needed to install $1 from conda-forge, and is not on the PATH" >&2
      return 1
    fi
    echo "Installing from conda-forge: ${packages[*]}" >&2
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 || return
    touch "$prefix/installed"
  fi
  echo "$prefix"
}
