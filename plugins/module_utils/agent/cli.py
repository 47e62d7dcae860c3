"""The `glmserve` command."""

import argparse
import json
import os
import sys

from ..common import paths
from ..common.refusal import Refusal
from ..nvidia import devices
from . import follower, leader, proof, service, startup, watchdog
from .release import Release
from .sandbox import sandboxed
from .status import status


def _sandbox(command: list[str]) -> None:
    release = service.loaded() or Release.linked(paths.CURRENT)
    if not release:
        raise Refusal("No release is deployed on this host.")
    os.execvp("systemd-run", sandboxed(release, *command))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("glmserve", description="The deployment's host side.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("status", help="print the release, health and GPUs as JSON")
    command.set_defaults(action=lambda: print(json.dumps(status(), indent=2)))
    command = commands.add_parser("sandbox", help="run a program as the service would run it")
    command.add_argument("command", nargs=argparse.REMAINDER)
    command.set_defaults(action=_sandbox)

    # systemd runs the rest.
    for name, action in [
        ("check-files", proof.begin),
        ("before-start", startup.before_start),
        ("admit", proof.admit),
    ]:
        command = commands.add_parser(name)
        command.add_argument("release", type=Release)
        command.set_defaults(action=action)
    command = commands.add_parser("lead")
    command.add_argument("release", type=Release)
    command.add_argument("command", nargs=argparse.REMAINDER)
    command.set_defaults(action=leader.lead)
    commands.add_parser("obey").set_defaults(action=follower.obey)
    commands.add_parser("require-filter").set_defaults(action=startup.require_address_filter)
    commands.add_parser("open-devices").set_defaults(action=devices.open_device_nodes)
    commands.add_parser("wait-until-ready").set_defaults(action=startup.wait_until_ready)
    commands.add_parser("watch").set_defaults(action=watchdog.watch)
    commands.add_parser("return-to-proved").set_defaults(action=watchdog.return_to_proved)
    return parser


def main() -> None:
    arguments = vars(_parser().parse_args())
    try:
        arguments.pop("action")(**arguments)
    except Refusal as refusal:
        sys.exit(str(refusal))
