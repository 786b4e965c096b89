"""estimand examples"""

from pathlib import Path

from estimand.errors import InputError


def examples() -> None:
    """Print the folder with the example configs, dashboards, alerts, systemd unit and manual."""
    from importlib.metadata import files

    for file in files("estimand") or ():
        if file.match("share/estimand/README.md") and (readme := Path(str(file.locate()))).exists():
            return print(readme.resolve().parent)
    raise InputError("this install has no folder share/estimand; install estimand again with pip")
