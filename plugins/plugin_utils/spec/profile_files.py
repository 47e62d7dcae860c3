"""Finds a model profile by its name, and the profiles that it extends."""

from collections.abc import Sequence
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader

from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal, nearest
from . import declared
from .as_typed import as_typed
from .profile import inherited, validate_profile

SHIPPED_PROFILES = declared.COLLECTION / "roles/model_store/profiles"


def read_profile(
    name: str, folders: Sequence[Path], loader: DataLoader, heirs: Sequence[Path] = ()
) -> Record:
    """The first folder wins. A profile may extend the one of its own name that it hides."""
    files = [
        path
        for folder in folders
        for path in sorted(folder.resolve().glob("*"))
        if path.suffix.lower() in (".yml", ".yaml")
    ]
    named = [path for path in files if path.stem.lower() == name.strip().lower()]
    if not named:
        known = sorted({path.stem.lower() for path in files})
        raise Refusal(
            f"There is no model profile {name!r}. {nearest(name, known)} The profiles are: "
            f"{', '.join(known)}. Your own go in {folders[0]}/NAME.yml."
        )
    if not (path := next((each for each in named if each not in heirs), None)):
        raise Refusal(f"the profile {name} extends itself. Remove one `extends`.")
    # A shipped profile means the shipped one, whatever the user has called the same.
    homes = [SHIPPED_PROFILES] if path.parent == SHIPPED_PROFILES.resolve() else folders
    try:
        content = as_typed(loader.load_from_file(str(path), cache="none"), loader)
        whole = inherited(content, lambda base: read_profile(base, homes, loader, [*heirs, path]))
        return validate_profile(whole)
    except (Refusal, AnsibleError) as error:
        raise Refusal(f"In {path}, {' '.join(str(error).split())}") from None
