"""What runs on a host without Ansible: the cut-over, the gate, the watchdog and the unit's hooks.

Each release names the copy of this package that it was proved with. It uses only the standard
library, so that it works when a release's environment does not.
"""
