# The Kubernetes that `make test-cluster` starts. Slurm and containerd come from Debian.
channels:
  - conda-forge
dependencies:
  - kubernetes-server=1.34
  - etcd
  - pip:
      - kubernetes==37.0.3
