#!/usr/bin/env bash
# MPI calls this in place of ssh, to run a command in another pod of the job: agent HOST COMMAND...
set -eu
shopt -s nullglob
folder=${0%/*} host=$1
shift

if [[ $'\n'$(<"$folder/open-mpi.hosts") != *$'\n'"$host slots="* ]]; then
  echo "'$host' is not the address of a pod of this job" >&2
  exit 255
fi

# What the job's script has exported goes along, as under Slurm. What Kubernetes has set stays with
# each pod: its name, its GPUs, and secrets that must not reach the shared disk.
declare -A inherited
leader=$(<"$folder/leader.pid")
while IFS= read -rd '' entry; do inherited[$entry]=yes; done <"/proc/$leader/environ"
command=(exec env)
while IFS= read -rd '' entry; do
  [[ ${inherited[$entry]-} ]] || command+=("$entry")
done </proc/$$/environ

call=$(mktemp "$folder/$host-XXXXXX")
printf '%q ' "${command[@]}" bash -c "$*" >"$call"
mv "$call" "$call.request"

until [[ -n $(echo "$call".statu[s]) ]]; do sleep 0.2; done  # A pattern, for NFS: see pod.sh.
exit "$(<"$call.status")"
