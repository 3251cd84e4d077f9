"""Whether a folder can go on with today's model of its level. One that names no revision has revision 0."""

from collections.abc import Mapping
from pathlib import Path

from fleet_envs._learn.notice import warn


def check_revisions(path: Path, stored: Mapping[str, int], today: Mapping[str, int], version: object) -> None:
    """Refuse a later revision of any level, and warn once of older ones. `version` is the writer's."""
    for level, revision in today.items():
        if stored.get(level, 0) > revision:
            raise ValueError(
                f"{path} is of revision {stored[level]} of {level}, from fleet-envs {version}, but the "
                f"installed net-core has revision {revision}; upgrade net-core and fleet-envs"
            )
    changes = [
        f"{level} from revision {stored.get(level, 0)} to {revision}"
        for level, revision in today.items()
        if stored.get(level, 0) < revision
    ]
    if changes:
        warn(
            f"the model has changed since {path} was written ({', '.join(changes)}). What is done stays, and "
            "the rest meets today's model, whose results differ"
        )
