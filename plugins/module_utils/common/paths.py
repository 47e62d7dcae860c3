"""Where things are on a host."""

from pathlib import Path

BASE = Path("/opt/glmserve")
ENVS = BASE / "envs"
PLUGINS = BASE / "plugins"
AGENTS = BASE / "agents"
RELEASES = BASE / "releases"
CURRENT = BASE / "current"
PREVIOUS = BASE / "previous"
COMMAND = Path("/usr/local/sbin/glmserve")  # a link into the proved release's agent
FORMAT_1_AGENT = BASE / "agent"  # there until the host has been migrated

CACHE = Path("/var/cache/glmserve")
SERVICE_HOME = CACHE / "service"
RECORDS = Path("/var/lib/glmserve/records")
LAST_GATE = RECORDS / "gate.json"
LINK_TUNING = RECORDS / "links.json"
STALLS = RECORDS / "stalls.json"

ETC = Path("/etc/glmserve")
SETTINGS = ETC / "settings.json"
ENDPOINT = ETC / "endpoint.json"
GATE_KEY = ETC / "gate_key"

# The unit of a release on trial is under /run, so a reboot forgets it. systemd prefers the unit
# there to the proved one.
TRIAL_UNIT = Path("/run/systemd/system/vllm.service")
PROVED_UNIT = Path("/usr/local/lib/systemd/system/vllm.service")

RUN = Path("/run/glmserve")
METRICS = RUN / "metrics.prom"
START = RUN / "start.json"
SOCKET = Path("/run/vllm/api.sock")
