"""Follows the measuring of a host's links, and shows its result."""

from ..plugin_utils.follow import FollowingAction


class ActionModule(FollowingAction):
    pass
