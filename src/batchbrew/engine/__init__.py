"""Stages over partitions, on threads or on Ray, within a memory limit."""
