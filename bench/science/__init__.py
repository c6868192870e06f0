"""The scientific applications, against their peers and against exact results."""
