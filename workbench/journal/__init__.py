"""Reports each file operation of a command before it happens, through seccomp. Imports no Django.

The journal is bookkeeping. A path can change between the report and the system call, so the
sandbox's mounts remain the security boundary.
"""
