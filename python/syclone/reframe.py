"""Importing this, as a site's configuration does, gives ReFrame the scheduler "kubernetes"."""

from syclone.cluster.scheduler import KubernetesScheduler

__all__ = ["KubernetesScheduler"]
