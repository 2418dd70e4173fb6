#!/usr/bin/env bash
# Programs that Debian has built for Open MPI, unchanged.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=test/mpi/launch.sh
source "$here/launch.sh"

taken 3 /usr/bin/python3 "$here/collectives.py"

# Debian keeps petsc4py where only PETSC_DIR leads to it.
PETSC_DIR=$(compgen -G "/usr/lib/petscdir/petsc*/*-real" | tail -n 1)
export PETSC_DIR
for method in cg pipecg; do
  echo "PETSc's $method"
  job 2 /usr/bin/python3 "$here/poisson.py" "$method" 100 10
  own=$(<out)
  expect 0 '^[1-9][0-9]{3} iterations$' cat out
  job 2 "$SHARP_RUN" --report /usr/bin/python3 "$here/poisson.py" "$method" 100 10
  expect 0 "^$own$" cat out
  expect_row "$([[ $method == cg ]] && echo Allreduce || echo Iallreduce)" '[0-9]{3,}' '[0-9]+'
  expect 1 '^0$' grep -cP '% +(?!communicator of one rank)[a-z]|^ +[0-9]' err # No other reason.
  # shellcheck disable=SC2016
  expect 0 '^enough$' awk '$1 == "All" && $2 >= 99 * $3 { print "enough" } { print }' err
done

# The rows of LAMMPS's table, as JSON.
thermo() {
  sed -n '/^ *Step/,/^Loop/p' out | grep -E '^ *[0-9]' | jq --raw-input '[splits(" +") | select(. != "") | tonumber]'
}
lammps=(lmp -in "$here/melt.lammps" -log none)
job 3 "${lammps[@]}"
thermo >own
traced 3 "${lammps[@]}"
thermo >ours
# shellcheck disable=SC2016
expect 0 '^true$' jq --null-input --slurpfile own own --slurpfile ours ours '
  [$own, $ours | flatten] | (map(length) == [55, 55]) and (transpose | all((.[0] - .[1] | fabs) <= 1e-8 * (.[0] | fabs)))'
expect_trace '.collectives.allreduce.calls > 3 * 400'

# Debian's example, made smaller and put on two ranks.
sed -E 's/^[0-9]+( +Ns)/300\1/; s/^[0-9]+( +Ps)/1\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
traced 2 hpcc
expect 0 '^Success=1$' cat hpccoutf.txt
expect 1 '' grep -E 'FAILED|\(failed\)' hpccoutf.txt
expect_trace '.collectives | .alltoall.calls > 0 and .allreduce.calls > 0 and all(.failed == 0)'
