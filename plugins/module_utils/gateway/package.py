"""The distribution's nginx, and the user that its workers run as."""

import pwd
from pathlib import Path

from ..common import apt
from ..common.commands import run

PROGRAMS = {"nginx": Path("/usr/sbin/nginx"), "openssl": Path("/usr/bin/openssl")}
USER = "glmserve-gateway"


def missing() -> list[str]:
    """The packages whose programs are not there, and the user if it is not."""
    lacks_user = all(account.pw_name != USER for account in pwd.getpwall())
    return [name for name, path in PROGRAMS.items() if not path.exists()] + [USER] * lacks_user


def install(names: list[str]) -> None:
    if packages := [name for name in names if name in PROGRAMS]:
        apt.update()
        if "nginx" in packages:  # it would open its default site on port 80, now and at each boot
            run("systemctl", "mask", "nginx")
        apt.install("--reinstall", *packages)
        if "nginx" in packages:
            run("systemctl", "unmask", "nginx")
            run("systemctl", "disable", "nginx")
    if USER in names:
        account = ("--gid=glmserve", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin")
        run("useradd", "--system", "--no-create-home", *account, USER)
