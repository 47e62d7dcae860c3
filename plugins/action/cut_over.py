"""Follows a deployment on the host, and shows its progress."""

from ..plugin_utils.follow import FollowingAction


class ActionModule(FollowingAction):
    pass
