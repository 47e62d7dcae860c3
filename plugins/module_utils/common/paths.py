"""Where things are on a host."""

from pathlib import Path

BASE = Path("/opt/glmserve")
ENVS = BASE / "envs"
PLUGINS = BASE / "plugins"
RELEASES = BASE / "releases"
CURRENT = BASE / "current"
PREVIOUS = BASE / "previous"
AGENT = BASE / "agent"
COMMAND = Path("/usr/local/sbin/glmserve")

CACHE = Path("/var/cache/glmserve")
SERVICE_HOME = CACHE / "service"
RECORDS = Path("/var/lib/glmserve/records")
LAST_JOB = RECORDS / "deployment.json"
LAST_GATE = RECORDS / "gate.json"
STALLS = RECORDS / "stalls.json"

ETC = Path("/etc/glmserve")
SETTINGS = ETC / "settings.json"
ENDPOINT = ETC / "endpoint.json"
GATE_KEY = ETC / "gate_key"

# All that belongs to a release on trial is under /run, so a reboot forgets it. systemd prefers
# the unit there to the proved one.
TRIAL_UNIT = Path("/run/systemd/system/vllm.service")
PROVED_UNIT = Path("/usr/local/lib/systemd/system/vllm.service")
CLOSED = Path("/run/glmserve/closed")
METRICS = Path("/run/glmserve/metrics.prom")
SOCKET = Path("/run/vllm/api.sock")
