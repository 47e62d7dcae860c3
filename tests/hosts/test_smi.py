import random

from ansible_collections.glmserve.deploy.plugins.module_utils.common import smi

from testbed.machine import smi_row

WORDS = [
    "[N/A]",
    "[Not Supported]",
    "[Insufficient Permissions]",
    "[Unknown Error]",
    "N/A",
    "",
    "-1",
]


def test_any_value_may_be_words_and_any_line_may_be_a_notice():
    chance = random.Random(0)
    for _ in range(300):
        cells = smi_row(1, name="RTX, with a comma").split(", ", 10)
        spoilt = chance.sample(range(1, 10), chance.randrange(9))
        cells = [chance.choice(WORDS) if n in spoilt else cell for n, cell in enumerate(cells)]
        notice = "WARNING: infoROM is corrupted" + ", at gpu 0" * chance.randrange(14)
        first, second = smi.gpus(f"{smi_row(0)}{notice}\n{', '.join(cells)}")
        assert (first.total_mib, first.address) == (97887, "0000:00:00.0")
        assert second.total_mib == (0 if 3 in spoilt else 97887)
        assert (second.number, second.name, second.needs_reset) == (1, "RTX, with a comma", False)
