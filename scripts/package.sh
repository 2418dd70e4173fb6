#!/usr/bin/env bash
# Makes the source archive, and builds the Debian package from it. Usage: package.sh OUTPUT_DIR
set -euo pipefail
output=$(realpath --canonicalize-missing "$1")
cd "$(dirname "$0")/.."
if [[ ! -e .git ]]; then
  echo "package.sh: this is not a git checkout. In an unpacked archive, run: dpkg-buildpackage -b --no-sign" >&2
  exit 1
fi
name=sharp-$(dpkg-parsechangelog --show-field Version)

mkdir -p "$output"
rm -rf "${output:?}/$name" "$output"/{sharp-*.tar.gz,libfabric-sharp_*.deb}
# This commit holds the uncommitted changes to tracked files, if there are any. It is not put on the stash.
changes=$(git stash create)
git archive --prefix="$name/" --output="$output/$name.tar.gz" "${changes:-HEAD}"

tar --extract --file="$output/$name.tar.gz" --directory="$output"
(cd "$output/$name" && dpkg-buildpackage --build=binary --no-sign)
rm -r "${output:?}/$name"
ls "$output"/{"$name.tar.gz",libfabric-sharp_*.deb}
