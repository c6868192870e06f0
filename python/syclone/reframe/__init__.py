"""Importing this, as a site's configuration does, gives ReFrame the scheduler "kubernetes"."""

from syclone.reframe.scheduler import KubernetesScheduler

__all__ = ["KubernetesScheduler"]
