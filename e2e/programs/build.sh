#!/usr/bin/env bash
# build.sh DISK DOWNLOADS OUT builds this folder's programs, as root. OUT becomes a tree to lay
# over the guest's disk: those programs, and what download.sh has fetched that DISK lacks.
set -euo pipefail
disk=$1 debian=$2/debian nccl=$2/nccl out=$3
work=$(mktemp -d "$debian/tmp/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
cp e2e/programs/*.c e2e/programs/*.cc e2e/cmd/{meet,must}.h "$work"

inside() { unshare --root "$debian" --wd "${work#"$debian"}" "$@" -O2 -Wall -Werror; }
table=$(nm "$nccl/lib/libnccl.so.2" | awk '$3 == "ncclNetIb" { print $1 }')
inside gcc -DTABLE_OFFSET="0x$table" -o nccl nccl.c
inside g++ -o gloo gloo.cc -lgloo
inside gcc -shared -fPIC -o retries.so retries.c -Wl,--no-as-needed -libverbs
install -D -t "$out/usr/local/bin" "$work"/{nccl,gloo}
install -D -t "$out/usr/local/lib" "$work/retries.so"

cd "$debian"
find usr/bin usr/lib usr/share/doc/rdma-core/tests ! -type d ! -path 'usr/lib/gcc/*' ! -name '*.a' ! -name '*g++*' |
  while read -r file; do
    [[ -e $disk/$file || -L $disk/$file ]] || echo "$file"
  done | xargs -d '\n' cp -a --parents -t "$out"
# The package's own script would make this link, which libfabric needs.
ln -s libpsm1/libpsm_infinipath.so.1.16 "$out/usr/lib/libpsm_infinipath.so.1"
gunzip -r "$out/usr/share/doc/rdma-core/tests"
