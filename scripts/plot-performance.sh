#!/usr/bin/env bash
# Draws docs/performance.svg from the first table of docs/performance.md. Needs gnuplot.
set -euo pipefail
cd "$(dirname "$0")/../docs"
table=$(sed -n '/^| MPI | Barrier/,/^$/p' performance.md)

# A row for each size, with its name and the speedups in brackets; a column for each MPI.
columns=$(awk -F' *[|] *' 'NF > 2 && !/---/ {
    for (i = 2; i < NF - 1; i++) {
      gsub(/.*[(]|[)]/, "", $i)
      row[i] = row[i] (NR == 1 || i == 2 ? " \"" $i "\"" : " " $i)
    }
  }
  END { for (i = 2; i in row; i++) print row[i] }' <<<"$table")

gnuplot <<END
\$speedups << ROWS
$columns
ROWS
set terminal svg size 760,380 background "white"
set output "performance.svg"
set title "Float allreduce on 2 ranks over shared memory"
set ylabel "Speedup over each MPI's own"
set yrange [0:]
set xrange [-0.3:7.3]
set grid ytics
set key below
plot for [i = 2:6] \$speedups using 0:i:xticlabels(1) with linespoints linewidth 2 title columnheader, \\
  1 linecolor "black" dashtype 2 notitle
END
