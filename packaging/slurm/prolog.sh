#!/bin/sh
# A Slurm prolog that keeps a job off a node that is unfit for RDMA. If it exits with 1, Slurm
# drains the node and requeues a batch job. docs/slurm.md explains it.

# Slurm gives a prolog no PATH.
PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin:/usr/sbin

# RAILS names the devices that must reach the job's other nodes, as in "mlx5_0 mlx5_1".
RAILS=${RAILS:-}
[ ! -r /etc/default/rdmad-prolog ] || . /etc/default/rdmad-prolog

node=${SLURMD_NODENAME:-$(hostname -s)}

say() { printf '%s\n' "$1" | logger -t rdmad-prolog; }

# The reason does not begin with "rdmad: ", or the daemon would take the drain for its own and end it.
unfit() {
  say "job ${SLURM_JOB_ID:-}: $1"
  scontrol update NodeName="$node" State=DRAIN Reason="rdmad prolog: $1"
  exit 1
}

# A warning, an unknown state and a missing rdmad drain no node.
for command in check doctor; do
  report=$(rdmad $command --format slurm --timeout 10s)
  [ $? -ne 1 ] || unfit "$(printf '%s\n' "$report" | head -n 1)"
done

# Each node pings the three that follow it in the job, so that no node gets all the pings.
nodes=${SLURM_JOB_NODELIST:-${SLURM_NODELIST:-}}
[ -n "$nodes" ] || exit 0
peers=$(scontrol show hostnames "$nodes" | awk -v node="$node" '
  { name[NR - 1] = $0 }
  $0 == node { own = NR - 1 }
  END { for (i = 1; i <= 3 && i < NR; i++) print name[(own + i) % NR] }')
[ -n "$peers" ] || exit 0
# shellcheck disable=SC2086 # Each peer is a word.
results=$(timeout 15 rdmad ping --json --count 3 $peers) && exit 0
say "job ${SLURM_JOB_ID:-}: not every peer answers on every rail: $results"

# A silent peer may be at fault itself. A rail is this node's fault if it reaches nobody, though
# two of the peers that it tried answer on other rails.
cut=$(printf '%s\n' "$results" | tr '}' '\n' | awk -F '"' -v rails=" $RAILS " '
  {
    split("", field)
    for (i = 2; i < NF; i += 2) field[$i] = $(i + 1) == ":" ? $(i + 2) : substr($(i + 1), 2) + 0
    if (field["sent"] > 0) tried[field["device"], field["peer"]]
    if (field["answered"] > 0) { works[field["device"]]; alive[field["peer"]] }
  }
  END {
    for (pair in tried) {
      split(pair, part, SUBSEP)
      if (index(rails, " " part[1] " ") && !(part[1] in works) && part[2] in alive && ++silent[part[1]] == 2) print part[1]
    }
  }' | head -n 1)
[ -z "$cut" ] || unfit "$cut reaches none of the job's nodes that answer on other rails"
exit 0
