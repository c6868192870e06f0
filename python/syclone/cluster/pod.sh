#!/usr/bin/env bash
# Each pod of an MPI job runs this: pod.sh TASKS_PER_POD SCRIPT
# The first runs the script. The others run what agent.sh asks of them, until the script has ended.
set -eu
shopt -s nullglob

# MPI splits its settings at spaces and colons, which the stage folder's path may have.
folder=/tmp/$(basename "${0%/*}") slots=$1 script=$2
ln -sfn "${0%/*}" "$folder"

# NFS remembers that a name was missing, but reads a folder anew to match a pattern.
exists() { [[ -n $(echo "$folder"/*"$1") ]]; }

lead() {
  local index address hosts=$folder/open-mpi.hosts agent=$folder/agent.sh
  until exists released; do sleep 0.2; done
  for ((index = 0; index < JOB_COMPLETION_COUNT; index++)); do
    until exists "pod-$index.address"; do sleep 0.2; done
    address=$(<"$folder/pod-$index.address")
    echo "$address slots=$slots" >>"$hosts"
    echo "$address:$slots" >>"$folder/mpich.hosts"
  done
  echo $$ >"$folder/leader.pid"

  # Open MPI 4, Open MPI 5, and MPICH. Each is to call the agent from this pod alone.
  export OMPI_MCA_orte_default_hostfile=$hosts OMPI_MCA_plm_rsh_agent=$agent
  export PRTE_MCA_prte_default_hostfile=$hosts PRTE_MCA_plm_ssh_agent=$agent
  export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
  export HYDRA_HOST_FILE=$folder/mpich.hosts HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$agent
  export SHELL=$BASH  # Open MPI writes its commands for it, if the image does not know the user.

  trap 'touch "$folder/ended"' EXIT
  bash "$script"
}

answer() {
  local status=0
  bash "$1.taken" </dev/null || status=$?
  echo "$status" >"$1.partial"
  mv "$1.partial" "$1.status"
}

serve() {
  local request
  until exists ended; do
    for request in "$folder/$SYCLONE_POD_IP"-*.request; do
      mv "$request" "${request%.request}.taken"
      answer "${request%.request}" &
    done
    sleep 0.2
  done
}

echo "$SYCLONE_POD_IP" >"$folder/pod-$JOB_COMPLETION_INDEX.partial"
mv "$folder/pod-$JOB_COMPLETION_INDEX".{partial,address}
if ((JOB_COMPLETION_INDEX == 0)); then lead; else serve; fi
